//! The order of jobs, users and pools, and the constants that tune it.
//!
//! Shares come first: pools and users are ordered by what they use. How long a job is expected to
//! run orders one user's jobs, and breaks ties between users who are not in debt: see `credit`.

use std::time::Duration;

use rota_model::config::Order;
use rota_model::job::Priority;
use rota_model::units::MILLI_PER_UNIT;
use rota_model::{JobId, Moment};

use crate::credit::Turn;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// A job of one CPU lets shorter ones pass for this many times its expected run time.
const PATIENCE: f64 = 24.0;

/// The longest that a task is expected to run while nothing is known of its user's.
pub(crate) const UNKNOWN_RUN: Duration = HOUR;

/// A job that has been granted nothing for this long is overdue. It goes first among its user's
/// jobs of the same priority, and its user wins ties.
pub(crate) const OVERDUE_AFTER: Duration = HOUR.saturating_mul(30);

/// After twice as long it goes ahead of the other users of its pool, while its user has less than
/// their part of the pool. Each user with such a job has a part, and all others have one together.
pub(crate) const LONG_OVERDUE_AFTER: Duration = OVERDUE_AFTER.saturating_mul(2);

/// After twice as long again it goes ahead of every pool and priority, as a last resort.
pub(crate) const LAST_RESORT_AFTER: Duration = LONG_OVERDUE_AFTER.saturating_mul(2);

/// Each account starts one job as a last resort in this long, so that a flood cannot undo the shares.
pub(crate) const LAST_RESORT_PERIOD: Duration = HOUR;

/// The tier of a pool that is under its minimum.
const UNDER_MINIMUM: u32 = 0;
/// The tier of a user whose job is long overdue.
const LONG_OVERDUE: u32 = 0;
/// The tier of everything else, before its priority is counted.
const ORDINARY: u32 = 1 << 16;

/// Where a job, a user or a pool stands among its siblings. The lowest goes first.
///
/// A user's key is that of their first job with another standing, and so is a pool's. So a tie
/// between users or pools goes to whoever has the turn, and then to the job that is due first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    standing: Standing,
    /// Of a user, their [`Turn`] as a number. Of a pool, the number of its last grant.
    turn: u64,
    due: Moment,
    job: u64,
}

/// The part of a [`SortKey`] that shares decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// Minimums and priorities.
    pub(crate) tier: u32,
    /// A measure of what is in use already. Of a job, it is 0 just if the job is overdue.
    in_use: u64,
}

impl SortKey {
    /// The same key for a job that is due `patience_ms` later. An overdue job has none left.
    #[inline]
    pub(crate) fn with_patience(self, patience_ms: i64) -> Self {
        if self.is_overdue_job() {
            self
        } else {
            Self { due: Moment(self.due.0.saturating_add(patience_ms)), ..self }
        }
    }

    #[inline]
    fn is_overdue_job(self) -> bool {
        self.standing.in_use == 0
    }
}

/// A number that sorts as `value` does, which must not be negative.
#[inline]
pub(crate) fn sortable(value: f64) -> u64 {
    value.to_bits()
}

/// All that the order of jobs depends on, apart from their [`patience_ms`].
pub(crate) struct JobFacts {
    pub(crate) id: JobId,
    pub(crate) priority: Priority,
    pub(crate) submitted: Moment,
    /// When it was last granted anything, or else when it began to wait.
    pub(crate) waiting_since: Moment,
    pub(crate) deadline: Option<Moment>,
    /// How many grants it has.
    pub(crate) running: u64,
    pub(crate) is_overdue: bool,
}

/// A job's key among one user's jobs, or among a whole pool's if the pool's order is not fair.
#[inline]
pub(crate) fn job(order: Order, job: &JobFacts) -> SortKey {
    let due = match order {
        Order::Fair => job.waiting_since,
        Order::Fifo => job.submitted,
        Order::Deadline => job.deadline.unwrap_or(Moment::NEVER),
    };
    let in_use = match order {
        Order::Fair if job.is_overdue => 0,
        Order::Fair => 1 + job.running,
        Order::Fifo | Order::Deadline => 1,
    };
    let tier = ORDINARY + Priority::VeryHigh as u32 - job.priority as u32;
    SortKey { standing: Standing { tier, in_use }, turn: 0, due, job: job.id.0 }
}

/// How long a job in a fair pool lets later ones pass. Long and wide jobs are the most patient.
///
/// A job with no limit, whose like has not run before, cannot be told from a short one, so nothing
/// passes it.
pub(crate) fn patience_ms(
    predicted: Option<Duration>,
    time_limit: Option<Duration>,
    cpu_milli: u64,
) -> i64 {
    let guessed = time_limit.map(|limit| limit.min(UNKNOWN_RUN));
    let expected = predicted.or(guessed).unwrap_or_default();
    // Rounded, so that a user's jobs of much the same width keep the order in which they came.
    let cpus = cpu_milli.div_ceil(MILLI_PER_UNIT).next_power_of_two() as f64;
    (expected.as_millis() as f64 * PATIENCE * cpus.sqrt()) as i64
}

/// All that the order of a pool's users depends on.
pub(crate) struct UserFacts {
    /// What the user has in this pool, with any past use, as a dominant share of the cluster.
    pub(crate) dominant_share: f64,
    pub(crate) weight: f64,
    /// Whether they use less for their weight than the pool's users do together.
    pub(crate) is_below_mean: bool,
    pub(crate) turn: Turn,
    /// The dominant share up to which a long overdue job puts its user first.
    pub(crate) overdue_part: f64,
    pub(crate) now: Moment,
}

/// A user's key in a fair pool. In any other, it is that of their first job.
///
/// Whoever uses the least for their weight goes first. Those who use less than the
/// mean and are not in debt all count as using nothing, so that the shortest of their jobs is next.
#[inline]
pub(crate) fn user(user: &UserFacts, first_job: SortKey) -> SortKey {
    let is_overdue = first_job.is_overdue_job();
    let is_long_overdue = is_overdue && first_job.due + LONG_OVERDUE_AFTER <= user.now;
    if is_long_overdue && user.dominant_share < user.overdue_part {
        return SortKey { standing: Standing { tier: LONG_OVERDUE, in_use: 0 }, ..first_job };
    }
    let (turn, is_in_debt) = match user.turn {
        Turn::PassedOver => (0, false),
        Turn::InDebtUntil(paid) if !is_overdue => (2 + sortable(paid), true),
        Turn::Clear | Turn::InDebtUntil(_) => (1, false),
    };
    let counts_as_idle = user.is_below_mean && !is_in_debt;
    let in_use = if counts_as_idle { 0.0 } else { for_weight(user.dominant_share, user.weight) };
    SortKey { standing: Standing { tier: ORDINARY, in_use: sortable(in_use) }, turn, ..first_job }
}

/// All that the order of pools depends on.
pub(crate) struct PoolFacts {
    /// The fraction of its minimum that it uses, if it has a minimum.
    pub(crate) minimum_met: Option<f64>,
    pub(crate) priority: i16,
    pub(crate) dominant_share: f64,
    pub(crate) weight: f64,
}

/// A pool's key among its siblings. A tie goes to the one whose `last_grant` has the lowest number.
#[inline]
pub(crate) fn pool(pool: &PoolFacts, last_grant: u64, first_job: SortKey) -> SortKey {
    SortKey { standing: pool_standing(pool), turn: last_grant, ..first_job }
}

/// Pools under their minimum go first, then the higher priority, then the lower use for the weight.
#[inline]
pub(crate) fn pool_standing(pool: &PoolFacts) -> Standing {
    if let Some(met) = pool.minimum_met.filter(|&met| met < 1.0) {
        return Standing { tier: UNDER_MINIMUM, in_use: sortable(met) };
    }
    Standing {
        tier: (ORDINARY as i32 - i32::from(pool.priority)) as u32,
        in_use: sortable(for_weight(pool.dominant_share, pool.weight)),
    }
}

/// A share divided by its weight. Weight 0 comes after everything else.
#[inline]
pub(crate) fn for_weight(dominant_share: f64, weight: f64) -> f64 {
    if weight == 0.0 { f64::INFINITY } else { dominant_share / weight }
}
