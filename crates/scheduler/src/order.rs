//! The order of jobs, users and pools. Changing who goes first means changing this file alone.

use std::time::Duration;

use rota_model::Moment;
use rota_model::config::Order;
use rota_model::job::Priority;

use crate::load::{Load, Scale};
use crate::pools::Pool;
use crate::session::Session;

/// Later jobs with shorter limits may pass a job for this many times its own limit...
const PATIENCE_PER_LIMIT: u32 = 12;
/// ...but a job that has had nothing for this long goes ahead of every job and every share.
pub(crate) const LONGEST_PATIENCE: Duration = Duration::from_secs(60 * 60 * 60);

/// Each user gets one such turn in this long, so that a flood of old jobs cannot undo the shares.
pub(crate) const OVERDUE_PERIOD: Duration = Duration::from_secs(60 * 60);

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// A class in the top bits, then a measure of what is held already.
    standing: u128,
    due: Moment,
    job: u64,
}

impl Rank {
    #[inline]
    fn with_standing(self, class: u32, held: u64) -> Self {
        Self { standing: u128::from(class) << 64 | u128::from(held), ..self }
    }
}

/// The class of a pool that has its minimum, and of a user, before priority.
const ORDINARY: u32 = 1 << 16;

/// Among one user's jobs, or a whole pool's if its order is not fair.
#[inline]
pub(crate) fn job(order: Order, session: &Session, limit: Option<Duration>) -> Rank {
    let spec = &session.spec;
    let (held, due) = match order {
        Order::Fair => (session.running, session.waiting_since + patience(limit)),
        Order::Fifo => (0, spec.since),
        Order::Deadline => (0, spec.deadline.unwrap_or(Moment::NEVER)),
    };
    let class = ORDINARY + Priority::VeryHigh as u32 - spec.priority as u32;
    Rank { standing: 0, due, job: spec.job.0 }.with_standing(class, held)
}

/// A job with no limit cannot be told from a short one, so it keeps its turn.
fn patience(limit: Option<Duration>) -> Duration {
    limit.unwrap_or_default().saturating_mul(PATIENCE_PER_LIMIT)
}

/// Among the users of a pool: whoever holds the least, and on a tie whose job is due first.
#[inline]
pub(crate) fn user(order: Order, share: f64, best_job: Rank) -> Rank {
    match order {
        Order::Fair => best_job.with_standing(ORDINARY, share.to_bits()),
        Order::Fifo | Order::Deadline => best_job,
    }
}

/// Among sibling pools: those under their minimum, then by priority, then by share for weight.
#[inline]
pub(crate) fn pool(pool: &Pool, cluster: &Scale, best_job: Rank) -> Rank {
    if let Some(met) = pool.min_scale.map(|min| min.dominant(pool.used)).filter(|&met| met < 1.0) {
        return best_job.with_standing(0, met.to_bits());
    }
    let class = ORDINARY.saturating_add_signed(-i32::from(pool.config.priority));
    best_job.with_standing(class, weighted(cluster, pool.used, pool.config.weight).to_bits())
}

/// The bits of a float that is not negative sort as the float does.
fn weighted(cluster: &Scale, used: Load, weight: f64) -> f64 {
    if weight == 0.0 { f64::INFINITY } else { cluster.dominant(used) / weight }
}
