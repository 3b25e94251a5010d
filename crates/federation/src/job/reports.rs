//! Taking in what members report of parts, and giving parts up.

use std::collections::BTreeSet;
use std::time::Duration;

use rota_lifecycle::records::{Origin, TaskRecord, TaskStatus};
use rota_model::view::{Reason, State, TaskView};
use rota_model::{Name, Timestamp};
use rota_protocol::Failure;
use uuid::Uuid;

use super::errands::PartReport;
use super::messages::{Outlook, RoutedWrite, ToMember};
use super::records::{Orphan, Part};
use super::state::RoutedJob;
use super::syncing::is_temporary;
use crate::names::qualify;

/// Between syncs of one part, so that each brings back many results.
const SYNC_PAUSE: Duration = Duration::from_millis(30);
/// After a sync that has failed for a cause that may pass.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl RoutedJob {
    pub(super) fn take_report(
        &mut self,
        outlook: &Outlook,
        key: Uuid,
        report: Result<Box<PartReport>, Failure>,
    ) {
        // It may have been given up meanwhile.
        let (Some(part), Some(tracker)) =
            (self.spread.parts.get(&key), self.trackers.get_mut(&key))
        else {
            return;
        };
        tracker.is_syncing = false;
        tracker.next_sync = outlook.now + SYNC_PAUSE;
        let answered = tracker.take_back.take_if(|wanted| wanted.is_asked);
        match report {
            Ok(report) => {
                let given_back = self.take_standing(outlook.wall, key, *report);
                if let Some(destination) = answered.and_then(|wanted| wanted.to) {
                    self.make_part(&destination, given_back);
                }
            }
            Err(failure) if is_temporary(&failure) => {
                tracker.is_stale = true;
                tracker.next_sync = outlook.now + RETRY_PAUSE;
            }
            Err(_) if part.job.is_some() => self.give_up_part(key, outlook.wall),
            Err(refusal) => {
                let (member, open) = self.close_part(key);
                self.unassign_all(open);
                if self.reserved.take_if(|(holder, _)| *holder == member).is_some() {
                    // It goes on as an ordinary job.
                    self.put_at_risk(refusal.message);
                } else {
                    self.refusals.insert(member, refusal.message);
                }
            }
        }
    }

    /// Takes in how a part stands. Gives how many of its tasks the member has given back.
    fn take_standing(&mut self, now: Timestamp, key: Uuid, report: PartReport) -> u64 {
        let PartReport { job, tasks } = report;
        let part = self.spread.parts.get_mut(&key).expect("the part is open");
        let tracker = self.trackers.get_mut(&key).expect("each part is tracked");
        // It may have changed before its member's events were watched for it.
        tracker.is_stale |= part.job.is_none();
        tracker.waiting = job.tasks.pending;
        part.job = Some(job.id);
        let origin = Origin { member: part.member.clone(), job: job.id, earlier_attempts: 0 };

        let unassigned_before = self.unassigned.len();
        for task in tasks {
            self.take_task(now, key, task, &origin);
        }
        let given_back = self.unassigned.len() - unassigned_before;
        if let Some(cause) = job.at_risk {
            self.put_at_risk(format!("at member {}, {cause}", origin.member));
        }
        if job.state.is_finished() {
            let (_, open) = self.close_part(key);
            self.unassign_all(open);
        } else if job.reason.is_some() {
            self.waiting_reason = job.reason;
        }
        given_back as u64
    }

    fn take_task(&mut self, now: Timestamp, key: Uuid, mut task: TaskView, here: &Origin) {
        let Some(position) = self.job.record.tasks.position_of(task.index) else { return };
        let open = &mut self.trackers.get_mut(&key).expect("the part is tracked").open;
        if !open.contains(&position) {
            return;
        }
        if task.state.is_finished() {
            open.remove(&position);
        }
        let index = task.index;
        let is_given_back = task.was_given_back();
        if is_given_back {
            task = TaskView { state: State::Pending, reason: None, message: None, ..task };
        }
        if task.attempt > 0 || task.state.is_finished() {
            self.copy_status(now, position, task, here);
        }
        if is_given_back {
            self.spread.parts.get_mut(&key).expect("the part is open").taken_back.insert(index);
            *self.spread.handed.get_mut(&here.member).expect("it was handed the task") -= 1;
            self.unassign(position);
        }
    }

    /// Stores what a member says of a task, if that is news.
    fn copy_status(&mut self, now: Timestamp, position: u32, task: TaskView, here: &Origin) {
        let known = &self.open[&position];
        let earlier_attempts = match &known.origin {
            Some(origin) if origin.member == here.member && origin.job == here.job => {
                origin.earlier_attempts
            }
            _ => known.status.attempt,
        };
        let mut status = TaskStatus::from(task);
        status.attempt += earlier_attempts;
        status.node = status.node.map(|node| qualify(&here.member, &node));
        status.nodes = status.nodes.iter().map(|node| qualify(&here.member, node)).collect();
        if status == known.status {
            return;
        }
        let was_running = known.status.state == State::Running;
        let is_new_attempt = was_running || status.attempt > known.status.attempt;
        let has_restarted = status.attempt > known.status.attempt + u32::from(!was_running);
        if status.state == State::Pending && is_new_attempt {
            self.job.progress.past_mut().note_restart(now, &status);
        } else if has_restarted {
            // It waited and started again between two syncs, so the cause was not seen.
            let unseen = TaskStatus { index: status.index, ..TaskStatus::default() };
            self.job.progress.past_mut().note_restart(now, &unseen);
        }
        self.record_task(position, status, Some(Origin { earlier_attempts, ..here.clone() }));
    }

    /// Gives up what is at lost members, and the parts of a cancelled job that may not have arrived.
    pub(super) fn give_up_lost(&mut self, outlook: &Outlook) {
        if let Some((holder, _)) = self.reserved.take_if(|(holder, _)| (outlook.is_lost)(holder)) {
            self.put_at_risk(format!("member {holder}, which holds its reservation, is lost"));
        }
        let is_lost = |part: &Part| {
            (outlook.is_lost)(&part.member) || (self.job.progress.cancelling && part.job.is_none())
        };
        let lost = self.spread.parts.iter().filter(|(_, part)| is_lost(part));
        for key in lost.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.give_up_part(key, outlook.wall);
        }
    }

    /// Takes back a part's tasks, although they may have started and may still be running.
    fn give_up_part(&mut self, key: Uuid, now: Timestamp) {
        let (member, open) = self.close_part(key);
        let spec = &self.job.record.spec;
        let orphan = Orphan { user: self.job.record.user.clone(), pool: spec.pool.clone(), key };
        self.unsaved.writes.push(RoutedWrite::Orphan(member.clone(), orphan));

        let may_not_run_again = spec.no_requeue && !self.job.progress.cancelling;
        for position in open {
            let TaskRecord { mut status, origin, .. } = self.open[&position].clone();
            if may_not_run_again || status.state == State::Running {
                status.state = if may_not_run_again { State::Failed } else { State::Pending };
                status.finished_at = may_not_run_again.then_some(now);
                status.reason = Some(Reason::NodeLost);
                status.message = Some(format!("member {member} was lost"));
                if status.state == State::Pending {
                    self.job.progress.past_mut().note_restart(now, &status);
                }
                self.record_task(position, status, origin);
            }
            if !may_not_run_again {
                self.unassign(position);
            }
        }
        self.unsaved.for_members.push((member, ToMember::Orphaned));
    }

    /// Forgets a part. It gives its member, and its tasks that have not ended.
    fn close_part(&mut self, key: Uuid) -> (Name, BTreeSet<u32>) {
        let part = self.spread.parts.remove(&key).expect("the part is open");
        let open = self.trackers.remove(&key).expect("each part is tracked").open;
        if let Some(remote) = part.job {
            self.unsaved.for_members.push((part.member.clone(), ToMember::Release(remote)));
        }
        if let Some(handed) = self.spread.handed.get_mut(&part.member) {
            *handed -= open.len() as u64;
        }
        (part.member, open)
    }

    fn unassign_all(&mut self, positions: BTreeSet<u32>) {
        for position in positions {
            self.unassign(position);
        }
    }
}
