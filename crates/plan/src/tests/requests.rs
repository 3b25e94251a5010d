//! Requests for the tests to make. Times are in seconds.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rota_model::config::PlanningAgent;
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::{Amount, Timestamp};

pub(super) const CAPACITY: Amount = Amount::cpus(12).with_memory_mib(1200);
/// The period of the random requests that repeat.
pub(super) const PERIOD_S: u64 = 120;

pub(super) fn stage(cpus: u64, count: u64, seconds: u64) -> Stage {
    Stage { container: Amount::cpus(cpus), count, gang: 1, duration: Duration::from_secs(seconds) }
}

pub(super) fn request(window: Range<i64>, stages: &[Stage]) -> ReservationRequest {
    ReservationRequest {
        arrival: Timestamp(window.start * 1000),
        deadline: Timestamp(window.end * 1000),
        stages: stages.to_vec(),
        ..ReservationRequest::default()
    }
}

fn random_stage(rng: &mut Rng) -> Stage {
    let gang = rng.u64(1..3);
    Stage {
        container: Amount::cpus(rng.u64(1..3)).with_memory_mib(rng.u64(..300)),
        gang,
        count: gang * rng.u64(1..4),
        duration: Duration::from_millis(rng.u64(1..6000)),
    }
}

/// Its window lies in the hundred seconds after `from`.
pub(super) fn random_request(rng: &mut Rng, from: i64) -> ReservationRequest {
    let stages: Vec<_> = (0..rng.usize(1..4)).map(|_| random_stage(rng)).collect();
    let arrival = from + rng.i64(0..60);
    let length = rng.i64(1..40);
    let orders = [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap];
    let agents = [PlanningAgent::Aligned, PlanningAgent::GreedyEarly, PlanningAgent::GreedyLate];
    ReservationRequest {
        order: rng.choice(orders).unwrap(),
        agent: rng.choice(agents),
        period: (rng.u8(..40) == 0).then_some(Duration::from_secs(PERIOD_S)),
        ..request(arrival..arrival + length, &stages)
    }
}
