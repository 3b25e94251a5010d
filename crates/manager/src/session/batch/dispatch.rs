//! From a grant to a launch.

use std::net::IpAddr;

use actix::prelude::*;
use rota_model::view::{Reason, State, TaskView};
use rota_protocol::Document;
use rota_protocol::agent::{Answer, Query, StopCause};

use super::{Loading, Session};
use crate::cluster::ask;
use crate::fleet::ToFleet;
use crate::node::ToNode;
use crate::scheduler::Placement;
use crate::session::attempt::{Attempt, Member};
use crate::session::launch::Payload;

/// The mark is kept at least this far ahead of the launches, so that they seldom wait for it.
const MARK_AHEAD: u32 = 64;

impl Session {
    pub(super) fn take_grants(&mut self, placements: &[Placement]) {
        if self.driver.resizes > 0 {
            return;
        }
        for turn in placements.chunks(self.grants_per_turn()) {
            self.driver.asked = self.driver.asked.saturating_sub(1);
            self.driver.granted.push_back(turn.to_vec());
        }
    }

    /// Starts a task on each grant in hand, and gives back those that it has no use for.
    pub(super) fn dispatch(&mut self, ctx: &mut Context<Self>) {
        while !self.driver.granted.is_empty() {
            let Some(position) =
                self.driver.backlog.peek(self.total()).filter(|_| self.may_start())
            else {
                let unused = std::mem::take(&mut self.driver.granted);
                return self.release(unused.into_iter().flatten());
            };
            if self.resize_for(position, ctx) {
                return;
            }
            let turn = self.turn_of(position);
            self.move_mark(turn.end);
            self.load_payload(ctx);
            if turn.end > self.driver.stored_mark
                || !matches!(self.driver.payload, Loading::Done(_))
            {
                return;
            }
            turn.for_each(|position| self.driver.backlog.start(position));
            let placements = self.driver.granted.pop_front().unwrap_or_default();
            self.begin(position, placements, ctx);
        }
    }

    /// Launches are not stored one by one. The job stores ahead how far they may have gone.
    fn move_mark(&mut self, needed: u32) {
        let in_hand = (self.driver.granted.len() + self.driver.attempts.len()) as u32;
        let (ahead, total) = (MARK_AHEAD.max(in_hand), self.total());
        let progress = &mut self.job.progress;
        if progress.mark < needed.saturating_add(ahead / 2).min(total) {
            progress.mark = needed.saturating_add(ahead).min(total);
            progress.started_at.get_or_insert_with(|| {
                let now = self.job.cluster.clock.wall();
                self.job
                    .cluster
                    .metrics
                    .job_wait
                    .observe(now.since(self.job.record.submitted_at).as_secs_f64());
                now
            });
            self.driver.journal.hurry();
        }
    }

    fn load_payload(&mut self, ctx: &mut Context<Self>) {
        if !matches!(self.driver.payload, Loading::NotYet) {
            return;
        }
        self.driver.payload = Loading::Underway;
        ctx.spawn(Payload::read(&self.job).into_actor(self).map(|payload, session, ctx| {
            match payload {
                Ok(payload) => session.driver.payload = Loading::Done(Box::new(payload)),
                Err(failure) => {
                    session.job.progress.fail(Reason::LaunchFailed, failure.message);
                    session.cancel_all();
                }
            }
            session.advance(ctx);
        }));
    }

    fn begin(&mut self, position: u32, placements: Vec<Placement>, ctx: &mut Context<Self>) {
        let number = self.driver.backlog.open[&position].view.attempt + 1;
        let attempt = Attempt::new(number, self.job.cluster.clock.wall(), false);
        self.driver
            .attempts
            .insert(position, Attempt { memory_mib: self.driver.memory_mib, ..attempt });
        for (placement, rank) in placements.into_iter().zip(0..) {
            self.enrol(position, rank, placement);
        }
        if self.job.record.spec.no_requeue {
            self.store_launch(position);
        } else {
            self.launch(position, number, ctx);
        }
    }

    pub(super) fn enrol(&mut self, position: u32, rank: u32, placement: Placement) {
        self.driver.ranks.insert(placement.grant, (position, rank));
        self.driver.grants.insert(placement.ask, placement.grant);
        let Some(attempt) = self.driver.attempts.get_mut(&position) else { return };
        attempt.members.insert(rank, Member { placement, exit: None });
        if let Some(view) = self.running_view(position, rank) {
            self.driver.journal.show(view);
        }
    }

    /// `None` for a member that is no task of its own.
    pub(super) fn running_view(&self, position: u32, rank: u32) -> Option<TaskView> {
        let attempt = self
            .driver
            .attempts
            .get(&position)
            .filter(|_| u64::from(rank) < self.tasks_per_turn())?;
        Some(TaskView {
            index: self.job.record.tasks.index_at(position + rank)?,
            state: State::Running,
            attempt: attempt.number,
            node: attempt.members.get(&rank).map(|member| member.placement.node.clone()),
            started_at: Some(attempt.started_at),
            ..TaskView::default()
        })
    }

    /// A task that must never start twice is stored as running before it is.
    fn store_launch(&mut self, position: u32) {
        for task in self.turn_of(position) {
            let view = self.running_view(position, task - position).unwrap_or_default();
            let Some(record) = self.driver.backlog.open.get_mut(&task) else { continue };
            (record.view, record.epoch) = (view, self.job.cluster.epoch);
            self.driver.journal.store(self.job.id, record);
        }
        self.driver.journal.then_launch(position, self.driver.attempts[&position].number);
    }

    /// A gang first gets a free port from the node of its first member.
    pub(super) fn launch(&mut self, position: u32, number: u32, ctx: &mut Context<Self>) {
        let Some(first) = self.unlaunched(position, number).and_then(|it| it.members.get(&0))
        else {
            return;
        };
        if self.job.record.spec.gang.is_none() {
            return self.send_launches(position, None, ctx);
        }
        let (node, grant) = (first.placement.node.clone(), first.placement.grant);
        let port = ask(&self.job.cluster.fleet, |reply| {
            ToFleet::Forward(node, ToNode::Query(Query::FreePort, reply))
        });
        ctx.spawn(port.into_actor(self).map(move |answer, session, ctx| {
            if session.driver.ranks.contains_key(&grant) {
                match answer {
                    Ok(Ok(Answer::Port { address, port })) => {
                        session.send_launches(position, Some((address, port)), ctx)
                    }
                    _ => session.stop(position, StopCause::Stale),
                }
            }
            session.advance(ctx);
        }));
    }

    fn unlaunched(&self, position: u32, number: u32) -> Option<&Attempt> {
        self.driver.attempts.get(&position).filter(|it| it.number == number && !it.launched)
    }

    fn send_launches(
        &mut self,
        position: u32,
        meeting: Option<(Option<IpAddr>, u16)>,
        ctx: &mut Context<Self>,
    ) {
        let (Some(attempt), Loading::Done(payload)) =
            (self.driver.attempts.get_mut(&position), &self.driver.payload)
        else {
            return;
        };
        attempt.launched = true;
        let launches = payload.launches(&self.job, position, attempt, meeting);
        for (launch, member) in launches.iter().zip(attempt.members.values()) {
            let message =
                ToNode::Launch(member.process(), Document::new(launch), ctx.address().recipient());
            self.job.tell_node(&member.placement.node, message);
        }
    }
}
