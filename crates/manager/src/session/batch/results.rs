//! From an exit to a task's result, and from the last result to the job's.

use rota_model::ProcessId;
use rota_model::ask::{AskId, RevokeReason};
use rota_model::view::{Reason, State, TaskView};
use rota_protocol::agent::{Exit, StopCause};

use super::Session;
use crate::node::ToNode;
use crate::records::TaskRecord;
use crate::scheduler::SessionChange;
use crate::session::attempt::{Attempt, Verdict};

impl Session {
    pub(super) fn revoked(&mut self, revoked: &[(AskId, RevokeReason)]) {
        for &(ask, reason) in revoked {
            let granted = &mut self.driver.granted;
            let running =
                self.driver.grants.get(&ask).and_then(|grant| self.driver.ranks.get(grant));
            match running.map(|&(position, _)| position) {
                Some(position) if reason == RevokeReason::Preempted => {
                    self.stop(position, StopCause::Preempted)
                }
                // If it was launched, its NodeActor reports it as lost.
                Some(position) if self.driver.attempts[&position].launched => {}
                Some(position) => self.stop(position, StopCause::Stale),
                None => {
                    let turn = granted.iter().position(|turn| turn.iter().any(|it| it.ask == ask));
                    let turn = turn.and_then(|turn| granted.remove(turn));
                    self.release(turn.unwrap_or_default());
                }
            }
        }
    }

    pub(super) fn stop(&mut self, position: u32, cause: StopCause) {
        let Some(attempt) = self.driver.attempts.get_mut(&position) else { return };
        if attempt.stopping.is_none() || cause == StopCause::Cancelled {
            attempt.stopping = Some(cause);
        }
        if !attempt.launched {
            attempt.cause = Some(Exit { stopped: Some(cause), ..Exit::default() });
            return self.conclude(position);
        }
        attempt
            .running_steps()
            .for_each(|step| self.job.tell_node(&step.node, ToNode::Stop(step.process, cause)));
        for member in attempt.members.values().filter(|member| member.exit.is_none()) {
            self.job.tell_node(&member.placement.node, ToNode::Stop(member.process(), cause));
        }
    }

    pub(super) fn exited(&mut self, process: ProcessId, exit: Exit) {
        let Some(&(position, rank)) = self.driver.ranks.get(&process.grant) else { return };
        self.blame_node(position, rank, &exit);
        let ends_the_rest = !exit.succeeded() || self.job.record.spec.leader_only;
        let Some(attempt) = self.driver.attempts.get_mut(&position) else { return };
        attempt.record_exit(rank, exit);
        if (ends_the_rest || attempt.exits == attempt.members.len()) && attempt.stopping.is_none() {
            self.stop(position, StopCause::Gang);
        }
        self.conclude_if_over(position);
    }

    /// A launch that fails on one node, in a job that works on another, counts against the node.
    fn blame_node(&mut self, position: u32, rank: u32, exit: &Exit) {
        let node = &self.driver.attempts[&position].members[&rank].placement.node;
        if exit.reason() == Some(Reason::LaunchFailed)
            && !exit.node_at_fault
            && self.job.progress.succeeded > 0
            && self.job.record.list.is_none()
            && !self.driver.blamed.contains(node)
        {
            self.job.tell_node(node, ToNode::Strike(exit.message.clone().unwrap_or_default()));
            self.driver.blamed.push(node.clone());
        }
    }

    pub(super) fn conclude_if_over(&mut self, position: u32) {
        let is_over = |attempt: &Attempt| {
            attempt.exits == attempt.members.len() && attempt.running_steps().next().is_none()
        };
        if self.driver.attempts.get(&position).is_some_and(is_over)
            && !self.driver.backlog.unknown.contains(&position)
        {
            self.conclude(position);
        }
    }

    /// Frees the grants at once. All else waits until the result is stored.
    pub(super) fn conclude(&mut self, position: u32) {
        let Some(attempt) = self.driver.attempts.remove(&position) else { return };
        self.release(attempt.members.values().map(|member| &member.placement));
        for member in attempt.members.values() {
            self.driver.ranks.remove(&member.placement.grant);
            self.driver.grants.remove(&member.placement.ask);
            self.driver.journal.then_forget(&member.placement.node, member.process());
        }
        attempt
            .steps
            .values()
            .for_each(|step| self.driver.journal.then_forget(&step.node, step.process));
        let retries_used = self.driver.backlog.open.get(&position).map_or(0, |it| it.retries_used);
        let verdict = attempt.verdict(&self.job.record.spec, retries_used);
        if verdict == Verdict::End(State::Failed) {
            self.note_failure(position, attempt.cause.as_ref());
        }
        for task in self.turn_of(position) {
            let old = self.driver.backlog.open.remove(&task).unwrap_or_default();
            let record = self.record_of(task, task - position, &attempt, verdict, old);
            self.settle(task, record);
        }
    }

    /// Stores a task that has ended for good, or is to run again once that is stored.
    pub(super) fn settle(&mut self, position: u32, mut record: TaskRecord) {
        record.view.index = self.job.record.tasks.index_at(position).unwrap_or_default();
        self.driver.journal.store(self.job.id, &record);
        self.driver.journal.show(record.view.clone());
        self.job.progress.count(record.view.state);
        if !record.view.state.is_finished() {
            if record.view.reason == Some(Reason::NodeLost) {
                self.put_at_risk("a task was lost with its node, and must start again");
            }
            self.driver.backlog.open.insert(position, record);
            self.driver.journal.then_requeue(position);
        }
    }

    fn record_of(
        &self,
        position: u32,
        rank: u32,
        attempt: &Attempt,
        verdict: Verdict,
        old: TaskRecord,
    ) -> TaskRecord {
        let (member, spec) = (attempt.members.get(&rank), &self.job.record.spec);
        let own = member.and_then(|member| member.exit.as_ref());
        let exit = own.or(attempt.cause.as_ref()).cloned().unwrap_or_default();
        let stopped_by_gang = exit.stopped == Some(StopCause::Gang);
        let state = match verdict {
            Verdict::Requeue | Verdict::Retry => State::Pending,
            Verdict::End(_) if exit.succeeded() && !self.job.record.spec.leader_only => {
                State::Succeeded
            }
            Verdict::End(State::Failed) if stopped_by_gang && self.tasks_per_turn() > 1 => {
                State::Cancelled
            }
            Verdict::End(state) => state,
        };
        let cause = attempt.cause.as_ref().filter(|_| stopped_by_gang).unwrap_or(&exit);
        let earlier_s =
            old.view.finished_at.zip(old.view.started_at).map(|(end, start)| end.since(start));
        TaskRecord {
            view: TaskView {
                index: self.job.record.tasks.index_at(position).unwrap_or_default(),
                entry: None,
                state,
                reason: cause.reason().filter(|_| matches!(state, State::Pending | State::Failed)),
                message: cause.message.clone(),
                attempt: attempt.number,
                node: member.map(|member| member.placement.node.clone()),
                exit_code: exit.code,
                started_at: exit.started_at.or(Some(attempt.started_at)),
                finished_at: exit.finished_at.or_else(|| Some(self.job.cluster.clock.wall())),
                max_rss_mib: exit.max_rss_mib,
                cpu_s: exit.cpu_s,
                stdout_bytes: exit.stdout_bytes,
                stderr_bytes: exit.stderr_bytes,
            },
            retries_used: old.retries_used + u32::from(verdict == Verdict::Retry),
            epoch: old.epoch,
            earlier_s: old.earlier_s + earlier_s.unwrap_or_default().as_secs_f64(),
            earlier_cpu_s: old.earlier_cpu_s + old.view.cpu_s.unwrap_or(0.0),
            memory_mib: match spec
                .retry_mem
                .filter(|_| verdict == Verdict::Retry && attempt.needs_more_memory(spec))
            {
                Some(factor) => Some(
                    old.memory_mib
                        .unwrap_or(spec.shape.resources.amount.memory_mib)
                        .saturating_mul(factor.0)
                        .div_ceil(1000),
                ),
                None => old.memory_mib,
            },
            origin: None,
        }
    }

    pub(super) fn note_failure(&mut self, position: u32, cause: Option<&Exit>) {
        if let Some(exit) = cause {
            let (cause, message) = ((exit.reason(), exit.code), exit.message.as_deref());
            self.job.progress.note_failure(&self.job.record, position, cause, message);
        }
    }

    /// Only the first cause is kept.
    pub(super) fn put_at_risk(&mut self, cause: &str) {
        if self.job.record.spec.deadline.is_some() && self.job.progress.at_risk.is_none() {
            self.job.progress.at_risk = Some(cause.to_owned());
            self.driver.journal.hurry();
        }
    }

    pub(super) fn cancel_all(&mut self) {
        self.job.progress.cancelling = true;
        self.driver.journal.hurry();
        let running: Vec<_> = self.driver.attempts.keys().copied().collect();
        running.into_iter().for_each(|position| self.stop(position, StopCause::Cancelled));
    }

    pub(super) fn finish_if_done(&mut self) {
        if self.job.progress.is_broken(&self.job.record) && !self.job.progress.cancelling {
            self.cancel_all();
        }
        let job = &mut self.job;
        if self.driver.attempts.is_empty()
            && job.progress.conclude(&job.record, job.cluster.clock.wall())
        {
            job.tell_scheduler(SessionChange::Close);
            self.driver.asked = 0;
            self.driver.journal.hurry();
        }
    }
}
