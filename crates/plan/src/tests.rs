//! The plan, against one that keeps an amount for every step and checks by brute force.

use std::time::Duration;

use fastrand::Rng;
use rota_model::config::{PlanningAgent, Replanner};
use rota_model::reservation::{RefusalReason, Stage, StageOrder};
use rota_model::units::Span;

use super::*;

const CAPACITY: Amount = Amount::cpus(12).with_memory_mib(1200);
const NONE: &Timeline = &Timeline::new();

fn stage(cpus: u64, count: u64, seconds: u64) -> Stage {
    Stage { container: Amount::cpus(cpus), count, gang: 1, duration: Duration::from_secs(seconds) }
}

fn request(window: Range<i64>, stages: &[Stage]) -> ReservationRequest {
    let (arrival, deadline) = (Timestamp(window.start * 1000), Timestamp(window.end * 1000));
    ReservationRequest {
        arrival,
        deadline,
        stages: stages.to_vec(),
        ..ReservationRequest::default()
    }
}

fn book(
    plan: &mut Plan,
    id: u64,
    user: &str,
    request: &ReservationRequest,
) -> Result<Allocation, Refusal> {
    let allocation = plan.place(Timestamp(0), &user.into(), request, NONE).unwrap()?;
    let (user, accepted_at, request) = (user.into(), Timestamp(0), Some(request.clone()));
    plan.insert(
        ReservationId(id),
        Reservation { user, accepted_at, request, allocation: allocation.clone() },
    );
    Ok(allocation)
}

fn random_request(rng: &mut Rng) -> ReservationRequest {
    let stages: Vec<_> = (0..rng.usize(1..4))
        .map(|_| {
            let (gang, container) =
                (rng.u64(1..3), Amount::cpus(rng.u64(1..3)).with_memory_mib(rng.u64(..300)));
            Stage {
                container,
                gang,
                count: gang * rng.u64(1..4),
                duration: Duration::from_millis(rng.u64(1..6000)),
            }
        })
        .collect();
    let (arrival, length) = (rng.i64(0..60), rng.i64(1..40));
    let orders = [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap];
    let agents = [PlanningAgent::Aligned, PlanningAgent::GreedyEarly, PlanningAgent::GreedyLate];
    ReservationRequest {
        order: rng.choice(orders).unwrap(),
        agent: rng.choice(agents),
        period: (rng.u8(..40) == 0).then_some(Duration::from_secs(120)),
        ..request(arrival..arrival + length, &stages)
    }
}

#[test]
fn nothing_accepted_breaks_capacity_a_quota_its_window_or_its_order() {
    let mut accepted = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (instant, average) = (rng.choice([50, 100]).unwrap(), rng.choice([30, 100]).unwrap());
        let config = ReservationsConfig {
            window: Span::secs(20),
            instant_max_percent: instant,
            average_max_percent: average,
            ..ReservationsConfig::default()
        };
        let mut plan = Plan::new(config, CAPACITY);
        let mut steps = [[Amount::ZERO; 400]; 3];
        for id in 0..40 {
            let (user, mut request) = (rng.usize(..3), random_request(&mut rng));
            let allocation = match book(&mut plan, id, &user.to_string(), &request) {
                Err(Refusal { earliest_deadline: Some(deadline), .. }) => {
                    request.deadline = deadline;
                    book(&mut plan, id, &user.to_string(), &request)
                        .unwrap_or_else(|it| panic!("seed {seed}: {it:?}"))
                }
                Err(_) => continue,
                Ok(allocation) => allocation,
            };
            accepted += 1;
            check_shape(&request, &allocation, seed);
            for piece in &allocation.pieces {
                let amount = request.stages[piece.stage]
                    .container
                    .times(piece.gangs * request.stages[piece.stage].gang);
                let repeats = (0..if request.period.is_some() { 400 } else { 1 }).step_by(120);
                let seconds =
                    repeats.flat_map(|shift| piece.start / 1000 + shift..piece.end / 1000 + shift);
                seconds
                    .filter(|&second| second < 400)
                    .for_each(|second| steps[user][second as usize] += amount);
            }
            let percent = |percent: u32, times: u64| CAPACITY.times(u64::from(percent) * times);
            for second in 0..380 {
                let all: Amount = steps.iter().map(|own| own[second]).sum();
                let over_window: Amount = steps[user][second..second + 20].iter().copied().sum();
                assert!(all.fits_in(CAPACITY), "seed {seed}");
                assert!(steps[user][second].times(100).fits_in(percent(instant, 1)), "seed {seed}");
                assert!(over_window.times(100).fits_in(percent(average, 20)), "seed {seed}");
            }
        }
    }
    assert!(accepted > 1000, "only {accepted} were accepted");
}

fn check_shape(request: &ReservationRequest, allocation: &Allocation, seed: u64) {
    let (mut placed_stages, mut previous_end) = (0, request.arrival.0);
    for (stage, at) in request.stages.iter().zip(0..) {
        let pieces: Vec<_> = allocation.pieces.iter().filter(|piece| piece.stage == at).collect();
        let Some(end) = pieces.iter().map(|piece| piece.end).max() else { continue };
        placed_stages += 1;
        assert_eq!(
            pieces.iter().map(|piece| piece.gangs * stage.gang).sum::<u64>(),
            stage.count,
            "seed {seed}"
        );
        assert!(
            pieces
                .iter()
                .all(|it| it.start >= previous_end && it.end - it.start >= millis(stage.duration)),
            "seed {seed}"
        );
        assert!(end <= request.deadline.0, "seed {seed}");
        if matches!(request.order, StageOrder::Order | StageOrder::OrderNoGap) {
            previous_end = end;
        }
    }
    assert_eq!(
        placed_stages,
        if request.order == StageOrder::Any { 1 } else { request.stages.len() },
        "seed {seed}"
    );
    let span = allocation.amounts.span().unwrap();
    let has_gap = allocation.amounts.cover(span).any(|run| run.amount.is_zero());
    assert!(!has_gap || request.order != StageOrder::OrderNoGap, "seed {seed}");
}

#[test]
fn a_profile_agrees_with_a_plain_timeline() {
    let (mut rng, mut timeline) = (Rng::with_seed(1), Timeline::new());
    let (mut profile, mut added) = (Profile::new(CAPACITY, NONE), Vec::new());
    let span = |rng: &mut Rng| {
        Some(rng.i64(..5000).rem_euclid(5000)).map(|start| start..start + rng.i64(1..700)).unwrap()
    };
    for round in 0..1500 {
        if round < 750 {
            let run = Run::new(
                span(&mut rng),
                Amount::cpus(rng.u64(..3)).with_memory_mib(rng.u64(..300)),
            );
            profile.update(run.span(), |held| held + run.amount);
            timeline.add(run.span(), run.amount);
            added.push(run);
        } else {
            let run = added.swap_remove(rng.usize(..added.len()));
            profile.update(run.span(), |held| held - run.amount);
            timeline.subtract(run.span(), run.amount);
        }
        let span = span(&mut rng);
        let cost = |extra| {
            let size = |run: Run| profile::Share::of(CAPACITY).size(run.amount + extra);
            let runs = timeline.cover(span.clone());
            runs.map(|run| u128::from(size(run)) * (run.end - run.start) as u128).sum()
        };
        assert_eq!(profile.peak(span.clone()), timeline.peak(span.clone()));
        assert!(profile.least_cost(span.clone()) <= cost(Amount::ZERO));
        for extra in [Amount::ZERO, Amount::cpus(rng.u64(..9)).with_memory_mib(rng.u64(..900))] {
            assert_eq!(profile.cost(span.clone(), extra), cost(extra));
        }
        assert_eq!(
            Timeline::from_cover(profile.runs(span.clone())),
            timeline.cover(span).collect()
        );
    }
    assert_eq!(profile.end(), None);
}

#[test]
fn a_gang_that_fits_only_in_the_total_is_refused() {
    let mut plan = Plan::new(ReservationsConfig::default(), CAPACITY);
    plan.set_capacity(CAPACITY, vec![(Amount::cpus(4), 3)]);
    let refusal =
        book(&mut plan, 1, "a", &request(0..100, &[Stage { gang: 4, ..stage(3, 4, 10) }]))
            .unwrap_err();
    assert_eq!((refusal.reason, refusal.earliest_deadline), (RefusalReason::Capacity, None));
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
        assert_eq!((outcome.moved.len(), outcome.dropped.len()), (moved, 1 - moved));
        assert_eq!(plan.load_in(6000..20_000).span(), Some(6000..10_000 + 4000 * moved as i64));
    }
}
