//! The order of jobs, users and pools. Changing who goes first means changing this file alone.

use std::time::Duration;

use rota_model::config::Order;
use rota_model::job::Priority;
use rota_model::{JobId, Moment};

/// Later jobs with shorter limits may pass a job for this many times its own limit.
const PATIENCE_PER_LIMIT: u32 = 12;

/// A job that has had nothing for this long is overdue, and goes ahead of every job and share.
pub(crate) const OVERDUE_AFTER: Duration = Duration::from_secs(60 * 60 * 60);

/// Each user starts one overdue job in this long, so that a flood of them cannot undo the shares.
pub(crate) const OVERDUE_PERIOD: Duration = Duration::from_secs(60 * 60);

/// The tier of a pool that is under its minimum.
const UNDER_MINIMUM: u32 = 0;
/// The tier of everything else, before its priority is counted.
const ORDINARY: u32 = 1 << 16;

/// Where a job, a user or a pool stands among its siblings. The lowest goes first.
///
/// A user's key is that of their first job with another `standing`, and so is a pool's. So a tie
/// between users or pools goes to the job that is due first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    /// A tier in the high half, and a measure of what is in use already in the low half.
    standing: u128,
    due: Moment,
    job: u64,
}

impl SortKey {
    #[inline]
    fn with_standing(self, tier: u32, in_use: u64) -> Self {
        Self { standing: u128::from(tier) << u64::BITS | u128::from(in_use), ..self }
    }
}

/// A number that sorts as `value` does, which must not be negative.
#[inline]
pub(crate) fn sortable(value: f64) -> u64 {
    value.to_bits()
}

/// All that the order of jobs depends on.
pub(crate) struct JobFacts {
    pub(crate) id: JobId,
    pub(crate) priority: Priority,
    pub(crate) submitted: Moment,
    /// When it was last granted anything, or else when it began to wait.
    pub(crate) waiting_since: Moment,
    pub(crate) deadline: Option<Moment>,
    pub(crate) time_limit: Option<Duration>,
    /// How many grants it has.
    pub(crate) running: u64,
}

/// A job's key among one user's jobs, or among a whole pool's if the pool's order is not fair.
#[inline]
pub(crate) fn job(order: Order, job: &JobFacts) -> SortKey {
    let due = match order {
        Order::Fair => job.waiting_since + patience(job.time_limit),
        Order::Fifo => job.submitted,
        Order::Deadline => job.deadline.unwrap_or(Moment::NEVER),
    };
    let in_use = if order == Order::Fair { job.running } else { 0 };
    let tier = ORDINARY + Priority::VeryHigh as u32 - job.priority as u32;
    SortKey { standing: 0, due, job: job.id.0 }.with_standing(tier, in_use)
}

/// A job with no limit cannot be told from a short one, so nothing passes it.
fn patience(limit: Option<Duration>) -> Duration {
    limit.unwrap_or_default().saturating_mul(PATIENCE_PER_LIMIT)
}

/// A user's key in a pool. In a fair pool, whoever uses the least goes first.
#[inline]
pub(crate) fn user(order: Order, dominant_share: f64, first_job: SortKey) -> SortKey {
    match order {
        Order::Fair => first_job.with_standing(ORDINARY, sortable(dominant_share)),
        Order::Fifo | Order::Deadline => first_job,
    }
}

/// All that the order of pools depends on.
pub(crate) struct PoolFacts {
    /// The fraction of its minimum that it uses, if it has a minimum.
    pub(crate) minimum_met: Option<f64>,
    pub(crate) priority: i16,
    pub(crate) dominant_share: f64,
    pub(crate) weight: f64,
}

/// A pool's key among its siblings: those under their minimum go first, then the higher priority,
/// then the lower use for the weight.
#[inline]
pub(crate) fn pool(pool: &PoolFacts, first_job: SortKey) -> SortKey {
    if let Some(met) = pool.minimum_met.filter(|&met| met < 1.0) {
        return first_job.with_standing(UNDER_MINIMUM, sortable(met));
    }
    let tier = (ORDINARY as i32 - i32::from(pool.priority)) as u32;
    first_job.with_standing(tier, sortable(for_weight(pool.dominant_share, pool.weight)))
}

/// A share divided by its weight. Weight 0 comes after everything else.
#[inline]
pub(crate) fn for_weight(dominant_share: f64, weight: f64) -> f64 {
    if weight == 0.0 { f64::INFINITY } else { dominant_share / weight }
}
