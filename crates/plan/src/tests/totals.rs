//! One plan, against a model that keeps an amount for every second and checks by brute force.

use std::time::Duration;

use fastrand::Rng;
use rota_model::config::{PlanningAgent, Replanner, ReservationsConfig};
use rota_model::reservation::{RefusalReason, ReservationRequest, Stage, StageOrder};
use rota_model::units::Span;
use rota_model::{Amount, ReservationId, Timeline, Timestamp};

use super::requests::{CAPACITY, PERIOD_S, random_request, request, stage};
use crate::time::millis;
use crate::{Allocation, Plan, Refusal, Reservation};

const USERS: usize = 3;
/// How far the model reaches.
const SECONDS: usize = 400;
const QUOTA_WINDOW_S: usize = 20;

fn book(
    plan: &mut Plan,
    id: u64,
    user: &str,
    request: &ReservationRequest,
) -> Result<Allocation, Refusal> {
    let allocation = plan.place(Timestamp(0), &user.into(), request, &Timeline::new()).unwrap()?;
    let reservation = Reservation {
        user: user.into(),
        accepted_at: Timestamp(0),
        request: Some(request.clone()),
        allocation: allocation.clone(),
    };
    plan.insert(ReservationId(id), reservation);
    plan.check_invariants();
    Ok(allocation)
}

/// What each user holds in each second.
struct Model([[Amount; SECONDS]; USERS]);

impl Model {
    fn add(&mut self, user: usize, request: &ReservationRequest, allocation: &Allocation) {
        let repeats_until = if request.period.is_some() { SECONDS } else { 1 };
        for piece in &allocation.pieces {
            let stage = request.stages[piece.stage];
            let amount = stage.container.times(piece.gangs * stage.gang);
            for shift in (0..repeats_until).step_by(PERIOD_S as usize) {
                let start = piece.start as usize / 1000 + shift;
                let end = piece.end as usize / 1000 + shift;
                for second in start..end.min(SECONDS) {
                    self.0[user][second] += amount;
                }
            }
        }
    }

    fn check_limits(&self, user: usize, config: &ReservationsConfig, seed: u64) {
        let instant_limit = CAPACITY.times(config.instant_max_percent.into());
        let window_limit =
            CAPACITY.times(u64::from(config.average_max_percent) * QUOTA_WINDOW_S as u64);
        for (second, window) in self.0[user].windows(QUOTA_WINDOW_S).enumerate() {
            let all: Amount = self.0.iter().map(|own| own[second]).sum();
            let over_window: Amount = window.iter().copied().sum();
            assert!(all.fits_in(CAPACITY), "seed {seed}");
            assert!(window[0].times(100).fits_in(instant_limit), "seed {seed}");
            assert!(over_window.times(100).fits_in(window_limit), "seed {seed}");
        }
    }
}

#[test]
fn nothing_accepted_breaks_capacity_a_quota_its_window_or_its_order() {
    let mut accepted = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let config = ReservationsConfig {
            window: Span::secs(QUOTA_WINDOW_S as u64),
            instant_max_percent: rng.choice([50, 100]).unwrap(),
            average_max_percent: rng.choice([30, 100]).unwrap(),
            ..ReservationsConfig::default()
        };
        let mut plan = Plan::new(config, CAPACITY);
        let mut model = Model([[Amount::ZERO; SECONDS]; USERS]);
        for id in 0..40 {
            let user = rng.usize(..USERS);
            let mut request = random_request(&mut rng, 0);
            let allocation = match book(&mut plan, id, &user.to_string(), &request) {
                Ok(allocation) => allocation,
                Err(Refusal { earliest_deadline: Some(deadline), .. }) => {
                    request.deadline = deadline;
                    book(&mut plan, id, &user.to_string(), &request)
                        .unwrap_or_else(|refusal| panic!("seed {seed}: {refusal:?}"))
                }
                Err(_) => continue,
            };
            accepted += 1;
            check_stages(&request, &allocation, seed);
            model.add(user, &request, &allocation);
            model.check_limits(user, plan.config(), seed);
        }
    }
    assert!(accepted > 1000, "only {accepted} were accepted");
}

/// Each stage that the order calls for is whole, long enough, in its window and in its turn.
fn check_stages(request: &ReservationRequest, allocation: &Allocation, seed: u64) {
    let mut placed_stages = 0;
    let mut earliest = request.arrival.0;
    for (index, stage) in request.stages.iter().enumerate() {
        let pieces: Vec<_> =
            allocation.pieces.iter().filter(|piece| piece.stage == index).collect();
        let Some(end) = pieces.iter().map(|piece| piece.end).max() else { continue };
        placed_stages += 1;
        let count: u64 = pieces.iter().map(|piece| piece.gangs * stage.gang).sum();
        assert_eq!(count, stage.count, "seed {seed}");
        for piece in pieces {
            assert!(piece.start >= earliest, "seed {seed}");
            assert!(piece.end - piece.start >= millis(stage.duration), "seed {seed}");
        }
        assert!(end <= request.deadline.0, "seed {seed}");
        if matches!(request.order, StageOrder::Order | StageOrder::OrderNoGap) {
            earliest = end;
        }
    }
    let wanted_stages = if request.order == StageOrder::Any { 1 } else { request.stages.len() };
    assert_eq!(placed_stages, wanted_stages, "seed {seed}");
    let span = allocation.amounts.span().unwrap();
    let has_gap = allocation.amounts.cover(span).any(|run| run.amount.is_zero());
    assert!(!has_gap || request.order != StageOrder::OrderNoGap, "seed {seed}");
}

#[test]
fn a_gang_that_fits_only_in_the_total_is_refused() {
    let mut plan = Plan::new(ReservationsConfig::default(), CAPACITY);
    plan.set_capacity(CAPACITY, vec![(Amount::cpus(4), 3)]);
    let gang = Stage { gang: 4, ..stage(3, 4, 10) };
    let refusal = book(&mut plan, 1, "a", &request(0..100, &[gang])).unwrap_err();
    assert_eq!(refusal.reason, RefusalReason::Capacity);
    assert_eq!(refusal.earliest_deadline, None);
    let refusal = book(&mut plan, 1, "a", &request(0..10, &[stage(3, 4, 10)])).unwrap_err();
    assert_eq!(refusal.earliest_deadline, Some(Timestamp(20_000)));
}

#[test]
fn the_newest_moves_for_what_remains_or_else_is_dropped() {
    for (replanner, moved) in [(Replanner::Move, 1), (Replanner::Drop, 0)] {
        let config = ReservationsConfig {
            replanner,
            agent: PlanningAgent::GreedyEarly,
            ..ReservationsConfig::default()
        };
        let mut plan = Plan::new(config, CAPACITY);
        for id in [1, 2] {
            book(&mut plan, id, "a", &request(0..14, &[stage(6, 1, 10)])).unwrap();
        }
        plan.set_capacity(Amount::cpus(6), Vec::new());
        let outcome = plan.replan(Timestamp(6000));
        plan.check_invariants();
        assert_eq!(outcome.moved.len(), moved);
        assert_eq!(outcome.dropped.len(), 1 - moved);
        assert_eq!(plan.load_in(6000..20_000).span(), Some(6000..10_000 + 4000 * moved as i64));
    }
}

#[test]
fn one_that_repeats_and_named_no_arrival_is_moved_too() {
    const DAY_S: i64 = 24 * 60 * 60;
    let now = Timestamp(1000 * DAY_S * 1000);
    let config =
        ReservationsConfig { agent: PlanningAgent::GreedyEarly, ..ReservationsConfig::default() };
    let mut plan = Plan::new(config, CAPACITY);
    let daily = ReservationRequest {
        period: Some(Duration::from_secs(DAY_S as u64)),
        ..request(0..1000 * DAY_S + 30, &[stage(6, 1, 10)])
    };
    for id in [1, 2] {
        let allocation = plan.place(now, &"a".into(), &daily, &Timeline::new()).unwrap().unwrap();
        let request = Some(daily.clone());
        let reservation = Reservation { user: "a".into(), accepted_at: now, request, allocation };
        plan.insert(ReservationId(id), reservation);
    }
    plan.set_capacity(Amount::cpus(6), Vec::new());
    let outcome = plan.replan(now);
    plan.check_invariants();
    assert_eq!(outcome.moved, [ReservationId(2)], "{:?}", outcome.dropped);
}
