//! What a repair tells the admin.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

/// What a damaged store has lost, and what was done about that.
#[derive(Debug, Default)]
pub struct Losses {
    pub(super) saved_jobs: usize,
    pub(super) lost_jobs: Ids,
    /// Jobs that have left no trace, which is also how those that have expired look.
    pub(super) absent_jobs: Ids,
    pub(super) jobs_with_lost_tasks: Ids,
    pub(super) held_jobs: Ids,
    pub(super) lost_reservations: Ids,
    pub(super) lost_schedules: Ids,
    pub(super) lost_nodes: Vec<String>,
    pub(super) lost_credentials: usize,
    pub(super) is_identity_lost: bool,
    /// Set if it is not known which id was given out last.
    pub(super) jobs_resume_after: Option<u64>,
}

impl Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Jobs saved: {}", self.saved_jobs)?;
        for (label, ids) in [
            ("Jobs lost", &self.lost_jobs),
            ("Jobs lost, unless they had expired", &self.absent_jobs),
            ("Jobs that lost the records of some tasks", &self.jobs_with_lost_tasks),
            ("Jobs now held, since they lost results or a job that they wait for", &self.held_jobs),
            ("Reservations lost", &self.lost_reservations),
            ("Schedules lost", &self.lost_schedules),
        ] {
            if !ids.0.is_empty() {
                writeln!(f, "{label}: {ids}")?;
            }
        }
        if !self.lost_nodes.is_empty() {
            writeln!(f, "Nodes lost: {}", self.lost_nodes.join(", "))?;
        }
        if self.lost_credentials > 0 {
            writeln!(f, "Credentials lost: {}", self.lost_credentials)?;
        }
        if self.is_identity_lost {
            writeln!(
                f,
                "The cluster's key is lost, so every agent and person needs a new ticket."
            )?;
        }
        if let Some(id) = self.jobs_resume_after {
            writeln!(f, "Later jobs may be lost too, so new ids begin after {id}.")?;
        }
        write!(
            f,
            "Recent changes may be undone, such as a result, a cancel, a revocation or a new \
             schedule.\nThe cluster is in safe mode; look it over, then run `rota safe-mode off`."
        )
    }
}

/// Ids in rising order, which print as `1-3, 7`.
#[derive(Debug, Default)]
pub(super) struct Ids(Vec<RangeInclusive<u64>>);

impl Ids {
    /// Those from 1 to `last` that are not among `present`, which are in rising order.
    pub(super) fn gaps(present: impl IntoIterator<Item = u64>, last: u64) -> Self {
        let mut gaps = Vec::new();
        let mut next = 1;
        for id in present.into_iter().filter(|&id| id <= last) {
            gaps.extend((next < id).then(|| next..=id - 1));
            next = id + 1;
        }
        gaps.extend((next <= last).then_some(next..=last));
        Self(gaps)
    }

    pub(super) fn push(&mut self, id: u64) {
        match self.0.last_mut() {
            Some(run) if run.end() + 1 == id => *run = *run.start()..=id,
            _ => self.0.push(id..=id),
        }
    }
}

impl FromIterator<u64> for Ids {
    fn from_iter<I: IntoIterator<Item = u64>>(rising: I) -> Self {
        let mut ids = Self::default();
        for id in rising {
            ids.push(id);
        }
        ids
    }
}

impl Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, run) in self.0.iter().enumerate() {
            let separator = if place == 0 { "" } else { ", " };
            write!(f, "{separator}{}", run.start())?;
            if run.end() > run.start() {
                write!(f, "-{}", run.end())?;
            }
        }
        Ok(())
    }
}
