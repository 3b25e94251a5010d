//! What a whole job waits for before it asks for anything: its parents, and its time to begin.

use std::collections::BTreeSet;

use rota_model::job::{Need, Parent};
use rota_model::view::{Reason, State};
use rota_model::{JobId, Timestamp};

use super::news::ParentNews;
use crate::records::Progress;

/// What a job still waits for. Most jobs wait for nothing, and then this is one null pointer.
#[derive(Debug, Default)]
pub struct Parents(Option<Box<Waits>>);

#[derive(Debug, Default)]
struct Waits {
    /// The job's own time to begin, until that has come.
    begin: Option<Timestamp>,
    /// The parents that have not done what the job needs of them.
    unmet: BTreeSet<Parent>,
    /// Any one of them is enough.
    needs_only_one: bool,
    /// The end of the delay that follows a parent's start.
    delayed_until: Option<Timestamp>,
}

impl Parents {
    pub(crate) fn new(unmet: BTreeSet<Parent>, needs_only_one: bool) -> Self {
        if unmet.is_empty() {
            return Self(None);
        }
        Self(Some(Box::new(Waits { unmet, needs_only_one, ..Waits::default() })))
    }

    pub fn are_met(&self) -> bool {
        self.0.is_none()
    }

    /// Gives the job a time to begin, in place of any that it had. [`Self::pass_time`] must follow.
    pub fn set_begin(&mut self, begin: Option<Timestamp>) {
        if begin.is_some() || self.0.is_some() {
            self.0.get_or_insert_default().begin = begin;
        }
    }

    /// Takes in a parent's end.
    pub fn parent_ended(&mut self, parent: JobId, state: State, progress: &mut Progress) {
        for need in [Need::Ends, Need::Succeeds, Need::Fails] {
            self.hear(&ParentNews::of_end(Parent::whole(parent, need), state), progress);
        }
    }

    /// Takes in how a parent stands. If the job can then never start, it is given up.
    pub fn hear(&mut self, news: &ParentNews, progress: &mut Progress) {
        let parent = news.parent;
        let Some(waits) = self.0.as_mut().filter(|waits| waits.unmet.contains(&parent)) else {
            return;
        };
        match (parent.need, news.state) {
            (Need::Starts(delay), _) => {
                if let Some(start) = news.started_at {
                    waits.meet_at(parent, start + delay);
                }
            }
            (_, State::Pending | State::Running) => {}
            (Need::Ends, _)
            | (Need::Succeeds | Need::EachTask, State::Succeeded)
            | (Need::Fails, State::Failed | State::Cancelled) => waits.meet(parent),
            (Need::Succeeds | Need::EachTask | Need::Fails, _) => waits.lose(parent, progress),
        }
        self.forget_if_met();
    }

    /// Takes in that a parent is no longer kept. Had it let the job down, that would be on record.
    pub(crate) fn parent_expired(&mut self, parent: Parent, progress: &mut Progress) {
        let Some(waits) = self.0.as_mut().filter(|waits| waits.unmet.contains(&parent)) else {
            return;
        };
        if progress.unmet_parents.contains(&parent.job) {
            waits.lose(parent, progress);
        } else {
            waits.meet(parent);
        }
        self.forget_if_met();
    }

    /// Ends the waits whose time has come.
    pub fn pass_time(&mut self, now: Timestamp) {
        let Some(waits) = &mut self.0 else { return };
        waits.begin.take_if(|begin| *begin <= now);
        if waits.delayed_until.take_if(|until| *until <= now).is_some() && waits.needs_only_one {
            waits.unmet.clear();
        }
        self.forget_if_met();
    }

    /// When [`Self::pass_time`] next has something to do.
    pub(crate) fn next_time(&self) -> Option<Timestamp> {
        let waits = self.0.as_ref()?;
        waits.begin.into_iter().chain(waits.delayed_until).min()
    }

    /// When the wait ends, if it is only for the clock.
    pub fn known_end(&self) -> Option<Timestamp> {
        let waits = self.0.as_ref().filter(|waits| waits.unmet.is_empty())?;
        waits.begin.max(waits.delayed_until)
    }

    /// Those that must end in one certain way, and have not.
    pub(crate) fn unmet(&self) -> impl Iterator<Item = JobId> {
        let unmet = self.0.iter().flat_map(|waits| &waits.unmet);
        let is_strict = |parent: &&Parent| !matches!(parent.need, Need::Ends | Need::Starts(_));
        unmet.filter(is_strict).map(|parent| parent.job)
    }

    fn forget_if_met(&mut self) {
        self.0.take_if(|waits| {
            waits.unmet.is_empty() && waits.begin.is_none() && waits.delayed_until.is_none()
        });
    }
}

impl Waits {
    fn meet(&mut self, parent: Parent) {
        self.unmet.remove(&parent);
        if self.needs_only_one {
            self.unmet.clear();
            self.delayed_until = None;
        }
    }

    fn meet_at(&mut self, parent: Parent, time: Timestamp) {
        self.unmet.remove(&parent);
        let earlier = self.delayed_until.unwrap_or(time);
        self.delayed_until =
            Some(if self.needs_only_one { earlier.min(time) } else { earlier.max(time) });
    }

    /// The parent will never do what is needed of it.
    fn lose(&mut self, parent: Parent, progress: &mut Progress) {
        let has_other_hope = self.unmet.len() > 1 || self.delayed_until.is_some();
        if self.needs_only_one && has_other_hope {
            self.unmet.remove(&parent);
            return progress.note_unmet_parent(parent.job);
        }
        let name = match parent.task {
            Some(task) => format!("task {}.{task}", parent.job),
            None => format!("job {}", parent.job),
        };
        let deed = if parent.need == Need::Fails { "fail" } else { "succeed" };
        let message = format!("{name}, which it waited for, did not {deed}");
        progress.fail(Reason::DependencyFailed, message);
    }
}
