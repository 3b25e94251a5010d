//! A sync makes one part what it should be at its member, and brings back how it stands.
//!
//! It can always be repeated, since the part is submitted under its key.

use rota_model::{Moment, TaskIndex};
use rota_protocol::calls::Submit;
use rota_protocol::{Code, Failure};
use uuid::Uuid;

use super::errands::{PartSync, Target};
use super::messages::{Effect, ToMember};
use super::state::RoutedJob;

/// Whether a member's failure may pass by itself.
pub fn is_temporary(failure: &Failure) -> bool {
    matches!(failure.code, Code::Unavailable | Code::SafeMode)
}

impl RoutedJob {
    /// Begins a sync of each part that needs one, and has none under way.
    pub(super) fn sync_parts(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        let has_unsent = self.spread.parts.values().any(|part| part.job.is_none());
        if has_unsent && self.contents.is_none() {
            return effects.push(Effect::ReadContents);
        }
        if !has_unsent && self.tasks_to_assign() == 0 {
            self.contents = None;
        }
        let due =
            self.trackers.iter().filter(|(_, tracker)| tracker.is_stale && !tracker.is_syncing);
        for key in due.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.sync_part(now, key, effects);
        }
    }

    fn sync_part(&mut self, now: Moment, key: Uuid, effects: &mut Vec<Effect>) {
        let part = &self.spread.parts[&key];
        let target = match part.job {
            Some(remote) => {
                effects.push(Effect::Member(part.member.clone(), ToMember::Watch(remote, key)));
                Target::Known(remote)
            }
            None => {
                let submit = Submit { job: self.submission_of(part), nonce: Some(key) };
                Target::ToSubmit(Box::new(submit))
            }
        };
        let tracker = self.trackers.get_mut(&key).expect("each part is tracked");
        tracker.is_stale = false;
        tracker.is_syncing = true;
        let mut take_back = 0;
        if let Some(wanted) = &mut tracker.take_back {
            wanted.is_asked = true;
            take_back = wanted.units;
        }
        let index_at = |&position: &u32| self.job.index_at(position);
        let cancelled = tracker.open.iter().filter(|position| self.open[position].cancelling);
        effects.push(Effect::Sync(Box::new(PartSync {
            key,
            member: part.member.clone(),
            user: self.job.record.user.clone(),
            pause: tracker.next_sync.since(now),
            target,
            cancelled_tasks: cancelled.map(index_at).collect(),
            take_back,
            is_held: self.job.progress.held,
            is_cancelled: self.job.progress.cancelling,
            first_open: tracker.open.first().map_or(TaskIndex::MAX, index_at),
        })));
    }
}
