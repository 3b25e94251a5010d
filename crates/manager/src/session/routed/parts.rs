//! Making parts, giving them up, and taking in their results.

use std::collections::BTreeSet;

use rota_federation::{Split, Tally, route};
use rota_model::view::{Reason, State, TaskView};
use rota_model::{Amount, Name, TaskSet};
use rota_protocol::calls::MemberState;
use uuid::Uuid;

use super::{Session, Watch};
use crate::federation::{Origin, Orphan, Part, ToMember};
use crate::records::{TaskRecord, keys};
use crate::storage::put;

impl Session {
    pub(super) fn hand_out(&mut self) {
        while let Some(ranges) = self.next_ranges().filter(|ranges| !ranges.is_empty()) {
            ranges.into_iter().for_each(|(member, count)| self.make_part(member, count));
        }
    }

    fn next_ranges(&mut self) -> Option<Vec<(Name, u64)>> {
        let (cluster, record, progress) =
            (self.job.cluster.clone(), &self.job.record, &self.job.progress);
        let left = self.driver.backlog.startable(record.tasks.count());
        if left == 0 || progress.held || progress.cancelling || self.driver.blocked {
            return None;
        }
        let (federation, config, spec) = (cluster.federation()?, cluster.config(), &record.spec);
        let (policy, places) =
            (config.federation_of(spec.pool.as_ref()), federation.places.borrow());
        let survey = |size| {
            let mut members = federation.survey(size);
            members
                .iter_mut()
                .for_each(|it| it.active &= !self.driver.refusals.contains_key(&it.name));
            members
        };
        let (members, mut rng) = (survey(spec.shape.resources.amount), fastrand::Rng::new());
        let active = |name: &Name| federation.position(name).filter(|&at| members[at].active);
        let holder = self.driver.reserved.as_ref().and_then(|(member, _)| active(member));
        let home = (holder.or_else(|| active(self.driver.spread.home.as_ref()?)))
            .or_else(|| route(policy, &survey(Amount::ZERO), &places, &spec.prefer, &mut rng));
        let Some(home) = home else {
            if !self.driver.refusals.is_empty()
                && !members.iter().any(|it| it.active && it.timed_out)
            {
                let causes: Vec<_> = self.driver.refusals.values().map(String::as_str).collect();
                self.job.progress.fail(Reason::LaunchFailed, causes.join("; "));
            }
            return None;
        };
        self.driver.spread.home = Some(members[home].name.clone());
        if record.is_one_turn() {
            return Some(vec![(members[home].name.clone(), left)]);
        }

        let tallies: Vec<_> = members.iter().map(|member| self.tally(&member.name)).collect();
        let handed: Vec<_> = tallies.iter().map(|tally| tally.handed).collect();
        let due = match Split::new(policy, &members, &places, home)
            .ok()
            .filter(|_| holder.is_none())
        {
            Some(split) => split.deal(&handed, left as u32, &spec.prefer, &mut rng),
            None => (0..members.len()).map(|at| if at == home { left as u32 } else { 0 }).collect(),
        };
        let open: u64 = tallies.iter().map(|tally| tally.open).sum();
        let mut allowed =
            spec.max_running.map_or(u64::MAX, |most| u64::from(most).saturating_sub(open));
        let ranges =
            federation.members.iter().zip(tallies).zip(due).map(|((member, tally), due)| {
                let count =
                    tally.next_range(member.slots(&spec.shape.resources), due.into()).min(allowed);
                allowed -= count;
                (member.link.name.clone(), count)
            });
        Some(ranges.filter(|&(_, count)| count > 0).collect())
    }

    fn tally(&self, member: &Name) -> Tally {
        let parts = self.driver.spread.parts.iter().filter(|(_, part)| part.member == *member);
        let open = parts.map(|(key, _)| self.driver.watches[key].open.len() as u64).sum();
        Tally { handed: self.driver.spread.handed.get(member).copied().unwrap_or(0), open }
    }

    fn make_part(&mut self, member: Name, count: u64) {
        let (all, backlog) = (&self.job.record.tasks, &mut self.driver.backlog);
        let take = |_| backlog.peek(all.count()).inspect(|&position| backlog.start(position));
        let open: BTreeSet<_> = (0..count).map_while(take).collect();
        let Some(tasks) = TaskSet::of(open.iter().filter_map(|&position| all.index_at(position)))
        else {
            return;
        };
        self.job.progress.mark = self.job.progress.mark.max(open.last().map_or(0, |last| last + 1));
        *self.driver.spread.handed.entry(member.clone()).or_default() += open.len() as u64;
        let key = Uuid::new_v4();
        self.driver.spread.parts.insert(key, Part { member, tasks, job: None });
        self.driver.watches.insert(key, Watch::new(open));
    }

    pub(super) fn give_up_lost_parts(&mut self) {
        let is_lost = |part: &Part| {
            let state = self.federation().member(&part.member).map(|member| member.state());
            !state.is_ok_and(|it| it != MemberState::Lost)
                || self.job.progress.cancelling && part.job.is_none()
        };
        let lost: Vec<_> =
            self.driver.spread.parts.iter().filter(|it| is_lost(it.1)).map(|it| *it.0).collect();
        lost.into_iter().for_each(|key| self.give_up(key));
    }

    /// Its tasks may have started, and may still be running.
    pub(super) fn give_up(&mut self, key: Uuid) {
        let Some((member, open)) = self.close(key) else { return };
        let (spec, user) = (&self.job.record.spec, self.job.record.user.clone());
        let orphan = Orphan { user, pool: spec.pool.clone(), key };
        let is_final = spec.no_requeue && !self.job.progress.cancelling;
        self.driver.unsaved.changes.push(put(keys::orphan(&member, key), &orphan));
        for position in open {
            let TaskRecord { view, origin, .. } = self.driver.backlog.open[&position].clone();
            if is_final || view.state == State::Running {
                let (state, message) = (
                    if is_final { State::Failed } else { State::Pending },
                    Some(format!("member {member} was lost")),
                );
                let finished_at = is_final.then(|| self.job.cluster.clock.wall());
                self.settle(
                    position,
                    TaskView {
                        state,
                        reason: Some(Reason::NodeLost),
                        message,
                        finished_at,
                        ..view
                    },
                    origin,
                );
            }
        }
        self.driver.unsaved.orphaned_at.push(member);
    }

    /// Forgets the part, and returns its member and its tasks that have not ended, which wait again.
    pub(super) fn close(&mut self, key: Uuid) -> Option<(Name, BTreeSet<u32>)> {
        let (part, Watch { open, .. }) =
            (self.driver.spread.parts.remove(&key)?, self.driver.watches.remove(&key)?);
        if let Some((member, job)) = self.federation().member(&part.member).ok().zip(part.job) {
            member.actor.do_send(ToMember::Unwatch(job));
        }
        self.driver
            .spread
            .handed
            .entry(part.member.clone())
            .and_modify(|it| *it -= open.len() as u64);
        self.driver.backlog.ready.extend(&open);
        Some((part.member, open))
    }

    /// Stores how a task stands.
    pub(super) fn settle(&mut self, position: u32, mut view: TaskView, origin: Option<Origin>) {
        let (record, progress, driver) =
            (&self.job.record, &mut self.job.progress, &mut self.driver);
        view.index = record.tasks.index_at(position).unwrap_or_default();
        progress.started_at = progress.started_at.or(view.started_at);
        progress.count(view.state);
        if view.state == State::Failed {
            progress.note_failure(
                record,
                position,
                (view.reason, view.exit_code),
                view.message.as_deref(),
            );
        }
        match view.state {
            State::Running => driver.running.insert(position),
            _ => driver.running.remove(&position),
        };
        let task = TaskRecord { view, origin, ..TaskRecord::default() };
        driver.unsaved.changes.push(put(keys::task(self.job.id, task.view.index), &task));
        driver.unsaved.shown.push(task.view.clone());
        if task.view.state.is_finished() {
            driver.backlog.open.remove(&position);
            driver.backlog.ready.remove(&position);
        } else {
            driver.backlog.open.insert(position, task);
        }
    }
}
