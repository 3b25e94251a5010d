//! Taking in what members report of parts, and giving parts up.

use std::collections::BTreeSet;
use std::time::Duration;

use rota_lifecycle::records::{Origin, TaskRecord, TaskStatus};
use rota_manager::store::{keys, put};
use rota_model::view::{Reason, State, TaskView};
use rota_model::{Name, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::MemberState;
use tokio::time::Instant;
use uuid::Uuid;

use super::state::RoutedJob;
use super::sync::PartReport;
use crate::client::{MemberClient, is_temporary};
use crate::members::Members;
use crate::records::{Orphan, Part};

/// Between syncs of one part, so that each brings back many results.
const SYNC_PAUSE: Duration = Duration::from_millis(30);
/// After a sync that has failed for a cause that may pass.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl RoutedJob {
    pub(super) fn take_report(
        &mut self,
        client: &MemberClient,
        key: Uuid,
        report: Result<PartReport, Failure>,
        now: Timestamp,
    ) {
        // It may have been given up meanwhile.
        let (Some(part), Some(tracker)) =
            (self.spread.parts.get_mut(&key), self.trackers.get_mut(&key))
        else {
            return;
        };
        tracker.is_syncing = false;
        tracker.next_sync = Instant::now() + SYNC_PAUSE;
        match report {
            Ok(PartReport { job, tasks }) => {
                // It may have changed before its member's events were watched for it.
                tracker.is_stale |= part.job.is_none();
                part.job = Some(job.id);
                let origin =
                    Origin { member: part.member.clone(), job: job.id, earlier_attempts: 0 };
                for task in tasks {
                    self.take_task(client, key, task, &origin, now);
                }
                if job.state.is_finished() {
                    self.close_part(key);
                } else if job.reason.is_some() {
                    self.waiting_reason = job.reason;
                }
            }
            Err(failure) if is_temporary(&failure) => {
                tracker.is_stale = true;
                tracker.next_sync = Instant::now() + RETRY_PAUSE;
            }
            Err(_) if part.job.is_some() => self.give_up_part(key, now),
            Err(refusal) => {
                let (member, _) = self.close_part(key);
                if self.reserved.as_ref().is_some_and(|(holder, _)| *holder == member) {
                    // Its reservation is over, so it goes on as an ordinary job.
                    self.reserved = None;
                } else {
                    self.refusals.insert(member, refusal.message);
                }
            }
        }
    }

    /// Gives up the parts at lost members, and those of a cancelled job that may not have arrived.
    pub(super) fn give_up_lost_parts(&mut self, members: &Members, now: Timestamp) {
        let is_lost = |part: &Part| match members.get(&part.member) {
            Ok(member) if member.state() != MemberState::Lost => {
                self.job.progress.cancelling && part.job.is_none()
            }
            _ => true,
        };
        let lost = self.spread.parts.iter().filter(|(_, part)| is_lost(part));
        let lost: Vec<Uuid> = lost.map(|(&key, _)| key).collect();
        for key in lost {
            self.give_up_part(key, now);
        }
    }

    fn take_task(
        &mut self,
        client: &MemberClient,
        key: Uuid,
        task: TaskView,
        here: &Origin,
        now: Timestamp,
    ) {
        let Some(position) = self.job.record.tasks.position_of(task.index) else { return };
        let open = &mut self.trackers.get_mut(&key).expect("the part is tracked").open;
        let has_not_started = task.attempt == 0 && !task.state.is_finished();
        if !open.contains(&position) || has_not_started {
            return;
        }
        if task.state.is_finished() {
            open.remove(&position);
        }
        let known = &self.open[&position];
        let earlier_attempts = match &known.origin {
            Some(origin) if origin.member == here.member && origin.job == here.job => {
                origin.earlier_attempts
            }
            _ => known.status.attempt,
        };
        let mut status = TaskStatus::from(task);
        status.attempt += earlier_attempts;
        status.node = status.node.map(|node| client.qualify(&node));
        status.nodes = status.nodes.iter().map(|node| client.qualify(node)).collect();
        if status != known.status {
            let was_running = known.status.state == State::Running;
            let has_restarted = status.attempt > known.status.attempt + u32::from(!was_running);
            if status.state == State::Pending && status.attempt > earlier_attempts {
                self.job.progress.past_mut().note_restart(now, &status);
            } else if has_restarted {
                // It waited and started again between two syncs, so the cause was not seen.
                let unseen = TaskStatus { index: status.index, ..TaskStatus::default() };
                self.job.progress.past_mut().note_restart(now, &unseen);
            }
            self.record_task(position, status, Some(Origin { earlier_attempts, ..here.clone() }));
        }
    }

    /// Takes back a part's tasks, although they may have started and may still be running.
    fn give_up_part(&mut self, key: Uuid, now: Timestamp) {
        let (member, open) = self.close_part(key);
        let spec = &self.job.record.spec;
        let orphan = Orphan { user: self.job.record.user.clone(), pool: spec.pool.clone(), key };
        self.unsaved.changes.push(put(keys::orphan(&member, key), &orphan));

        let may_not_run_again = spec.no_requeue && !self.job.progress.cancelling;
        for position in open {
            let TaskRecord { mut status, origin, .. } = self.open[&position].clone();
            if may_not_run_again {
                status.state = State::Failed;
                status.finished_at = Some(now);
            } else if status.state == State::Running {
                status.state = State::Pending;
                status.finished_at = None;
            } else {
                continue;
            }
            status.reason = Some(Reason::NodeLost);
            status.message = Some(format!("member {member} was lost"));
            if status.state == State::Pending {
                self.job.progress.past_mut().note_restart(now, &status);
            }
            self.record_task(position, status, origin);
        }
        self.unsaved.orphaned_at.push(member);
    }

    /// Forgets a part. It gives its member and its tasks that have not ended, which wait again.
    fn close_part(&mut self, key: Uuid) -> (Name, BTreeSet<u32>) {
        let part = self.spread.parts.remove(&key).expect("the part is open");
        let open = self.trackers.remove(&key).expect("each part is tracked").open;
        if let Some(remote) = part.job {
            self.unsaved.closed.push((part.member.clone(), remote));
        }
        if let Some(handed) = self.spread.handed.get_mut(&part.member) {
            *handed -= open.len() as u64;
        }
        self.unassign(&open);
        (part.member, open)
    }
}
