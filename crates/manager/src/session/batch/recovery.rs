//! After a restart: taking over the tasks that nodes report, and deciding about the rest.

use rota_model::Name;
use rota_model::ask::Locality;
use rota_model::view::{Reason, State};
use rota_protocol::agent::{Exit, Held, StopCause};
use rota_scheduler::GpuSet;

use super::Session;
use crate::fleet::Losses;
use crate::scheduler::Placement;
use crate::session::attempt::{Attempt, Step};

impl Session {
    /// Whether the process is the attempt that its task is waiting to hear of.
    pub(super) fn take_over(&mut self, node: Name, held: &Held) -> bool {
        let tag = &held.tag;
        let Some(task) = self.job.record.tasks.position_of(tag.index) else { return false };
        let (turn, backlog) = (self.turn_of(task), &self.driver.backlog);
        let position = turn.start;
        let is_step_of_known = tag.process.step > 0 && self.driver.attempts.contains_key(&position);
        let is_expected = (backlog.unknown.contains(&position) || is_step_of_known)
            && (tag.member as usize) < self.grants_per_turn()
            && backlog.open.get(&position).is_some_and(|record| {
                tag.attempt == record.view.attempt + u32::from(record.view.state != State::Running)
            });
        if !is_expected {
            return false;
        }
        let attempt = (self.driver.attempts.entry(position))
            .or_insert_with(|| Attempt::new(tag.attempt, held.started_at, true));
        if tag.process.step > 0 {
            attempt.steps.insert(tag.process.step, Step::new(tag.process, node));
            self.driver.steps.insert(tag.process, position);
            attempt.stopping.into_iter().for_each(|cause| self.stop(position, cause));
            return true;
        }
        if attempt.members.contains_key(&tag.member) {
            return false;
        }
        let (found, stopping) = (attempt.members.len() + 1, attempt.stopping);
        if found == self.grants_per_turn() {
            turn.for_each(|task| _ = self.driver.backlog.unknown.remove(&task));
        }

        // The scheduler numbers a batch job's grants from 0, so these count down from the top.
        let ask = u64::MAX - (u64::from(position) << 32 | u64::from(tag.member));
        self.job.adopt(self.request(self.memory_of(position)), ask, node.clone(), held);
        let (grant, gpus) = (tag.process.grant, GpuSet(tag.gpus));
        self.enrol(
            position,
            tag.member,
            Placement { ask, grant, node, gpus, locality: Locality::Anywhere },
        );
        if let Some(cause) =
            self.job.progress.cancelling.then_some(StopCause::Cancelled).or(stopping)
        {
            self.stop(position, cause);
        }
        true
    }

    pub(super) fn recovered(&mut self, losses: &Losses) {
        let since = self.job.progress.epoch;
        let unknown = std::mem::take(&mut self.driver.backlog.unknown);
        if unknown.is_empty() {
            return;
        }
        let any_loss = losses.values().any(|&epoch| epoch >= since && epoch.0 > 0);
        let firsts: Vec<_> =
            unknown.into_iter().filter(|&task| self.turn_of(task).start == task).collect();
        for position in firsts {
            let lost = Exit {
                lost: true,
                message: Some("its node was lost".to_owned()),
                ..Exit::default()
            };
            if let Some(attempt) = self.driver.attempts.get_mut(&position) {
                // Only a part of the gang was found.
                attempt.cause.get_or_insert(lost);
                self.stop(position, StopCause::Gang);
                self.conclude_if_over(position);
                continue;
            }
            let turn = self.turn_of(position);
            let records = self.driver.backlog.open.range(turn.clone()).map(|(_, record)| record);
            let mut stored_launches = records.filter(|record| record.view.state == State::Running);
            let was_lost = stored_launches.any(|record| {
                let node = record.view.node.as_ref().and_then(|node| losses.get(node));
                node.is_none_or(|&epoch| epoch >= record.epoch)
            });
            if was_lost {
                self.note_failure(position, Some(&lost));
            }
            turn.for_each(|task| self.account_for(task, was_lost, any_loss));
        }
        self.driver.journal.hurry();
    }

    /// For a task that no node has. If any node has lost work, it may have run there.
    fn account_for(&mut self, position: u32, stored_launch_was_lost: bool, any_loss: bool) {
        let may_have_run = any_loss && !self.job.record.spec.no_requeue;
        let backlog = &mut self.driver.backlog;
        let Some(mut record) = backlog.open.remove(&position) else { return };
        let view = &mut record.view;
        match view.state {
            State::Running if stored_launch_was_lost => {
                (view.state, view.reason) = (State::Failed, Some(Reason::NodeLost))
            }
            State::Running => view.state = State::Pending,
            _ if may_have_run => {
                (view.attempt, view.reason) = (view.attempt + 1, Some(Reason::NodeLost))
            }
            _ => {
                backlog.open.insert(position, record);
                backlog.ready.insert(position);
                return;
            }
        }
        self.settle(position, record);
    }
}
