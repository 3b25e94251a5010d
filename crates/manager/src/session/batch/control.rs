//! What a job's owner, or its parents, can do to it.

use rota_model::TaskIndex;
use rota_model::view::State;
use rota_protocol::agent::StopCause;
use rota_protocol::calls::Action;
use rota_protocol::{Failure, failure};

use super::Session;
use crate::cluster::Outcome;
use crate::node::ToNode;

impl Session {
    /// Answers once the change is stored.
    pub(super) fn control(&mut self, task: Option<TaskIndex>, action: Action, reply: Outcome<()>) {
        if self.job.progress.state.is_finished() {
            return;
        }
        match self.apply(task, action) {
            Ok(()) => self.driver.journal.then_reply(reply),
            Err(refusal) => reply.send(Err(refusal)),
        }
    }

    fn apply(&mut self, task: Option<TaskIndex>, action: Action) -> Result<(), Failure> {
        let (id, position) = (self.job.id, self.job.position_for(task, action)?);
        let turn = position.map_or(0..self.total(), |position| self.turn_of(position));
        let running: Vec<_> =
            self.driver.attempts.range(turn.clone()).map(|(&first, _)| first).collect();
        let is_whole = turn.len() == self.total() as usize;
        match action {
            Action::Cancel if is_whole => self.cancel_all(),
            Action::Cancel if running.is_empty() => self.cancel_waiting(turn.start),
            Action::Cancel => self.stop(turn.start, StopCause::Cancelled),

            Action::Hold => self.job.progress.held = true,
            Action::Release => {
                if std::mem::take(&mut self.job.progress.held) {
                    self.job.tell_scheduler(crate::scheduler::SessionChange::Unblocked);
                }
            }
            Action::Requeue | Action::Signal(_) | Action::SignalSteps(_) if running.is_empty() => {
                return Err(rota_protocol::not_running(id, task));
            }
            Action::Requeue if self.job.record.spec.no_requeue => {
                return Err(failure!(Refused, "job {id} was submitted with --no-requeue"));
            }
            Action::Requeue => {
                running.into_iter().for_each(|first| self.stop(first, StopCause::Preempted))
            }
            Action::SignalSteps(signal) => {
                let steps = self
                    .driver
                    .attempts
                    .range(turn)
                    .flat_map(|(_, attempt)| attempt.running_steps());
                steps.for_each(|step| {
                    self.job.tell_node(&step.node, ToNode::Signal(step.process, signal))
                });
            }
            Action::Signal(signal) => {
                for (first, attempt) in self.driver.attempts.range(turn) {
                    let chosen = attempt
                        .members
                        .iter()
                        .filter(|&(rank, _)| position.is_none_or(|it| it == first + rank));
                    for (_, member) in chosen {
                        self.job.tell_node(
                            &member.placement.node,
                            ToNode::Signal(member.process(), signal),
                        );
                    }
                }
            }
        }
        Ok(())
    }

    fn cancel_waiting(&mut self, position: u32) {
        if let Some(mut record) = self.driver.backlog.strike(position) {
            (record.view.state, record.view.reason) = (State::Cancelled, None);
            self.settle(position, record);
        }
    }
}
