use fastrand::Rng;
use rota_model::config::{FederationPolicy, Router, Splitter};

use crate::*;

/// Each member `mN` owns the node `nN`.
fn federation(headrooms: &[Option<u64>]) -> (Vec<Member>, Places) {
    let mut places = Places::default();
    let mut members = Vec::new();
    for (index, &headroom) in headrooms.iter().enumerate() {
        places.set(index, [(format!("n{index}").into(), "rack".into())]);
        let name = format!("m{index}").into();
        members.push(Member { name, active: true, headroom, ..Member::default() });
    }
    (members, places)
}

fn weighted(weights: &[f64]) -> FederationPolicy {
    let weights = weights.iter().enumerate().map(|(at, &weight)| (format!("m{at}").into(), weight));
    FederationPolicy { weights: Some(weights.collect()), ..FederationPolicy::default() }
}

fn assert_odds(mut choose: impl FnMut() -> Option<usize>, odds: &[f64]) {
    const DRAWS: u32 = 100_000;
    let mut shares = vec![0.0; odds.len()];
    for _ in 0..DRAWS {
        shares[choose().unwrap()] += 1.0 / f64::from(DRAWS);
    }
    let is_near = shares.iter().zip(odds).all(|(got, want)| (got - want).abs() < 0.01);
    assert!(is_near, "{shares:?}");
}

#[test]
fn headroom_and_weight_are_mixed_by_alpha() {
    let (mut members, places) = federation(&[Some(40), Some(0), Some(10), None]);
    let parts = |members: &[Member], alpha, splitter| {
        let policy =
            FederationPolicy { headroom_alpha: Some(alpha), splitter, ..Default::default() };
        Split::new(&policy, members, &places, 1).unwrap().deal(&[0; 4], 200, &[], &mut Rng::new())
    };
    assert_eq!(parts(&members, 1.0, Splitter::LocalityMulticast), [120, 0, 30, 50]);
    assert_eq!(parts(&members, 0.5, Splitter::LocalityMulticast), [85, 25, 40, 50]);
    assert_eq!(parts(&members, 0.5, Splitter::Home), [0, 200, 0, 0]);
    members[0].timed_out = true;
    members[3].timed_out = true;
    assert_eq!(parts(&members, 1.0, Splitter::LocalityMulticast), [0, 0, 200, 0]);
}

#[test]
fn parts_add_up_and_none_is_off_by_one_whole() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let proportions: Vec<_> =
            (0..rng.usize(1..9)).map(|_| rng.u128(..1 << 90) >> rng.u8(..95)).collect();
        let count = rng.u32(..) >> rng.u8(..32);
        let sum: u128 = proportions.iter().sum();
        let parts = apportion(count, &proportions);
        assert_eq!(parts.iter().sum::<u32>(), if sum == 0 { 0 } else { count }, "seed {seed}");
        let is_near = |(&part, &proportion): (&u32, &u128)| {
            (u128::from(part) * sum).abs_diff(u128::from(count) * proportion) < sum.max(1)
        };
        assert!(parts.iter().zip(&proportions).all(is_near), "seed {seed}");
    }
}

#[test]
fn the_largest_federation_overflows_nothing() {
    let (members, places) = federation(&[Some(u64::MAX); rota_model::limits::MEMBERS]);
    let policy =
        FederationPolicy { headroom_alpha: Some(0.5), ..weighted(&vec![1e6; members.len()]) };
    let split = Split::new(&policy, &members, &places, 0).unwrap();
    let parts = split.deal(&vec![0; members.len()], u32::MAX, &[], &mut Rng::new());
    assert_eq!(parts.iter().sum::<u32>(), u32::MAX);
}

#[test]
fn ranges_end_up_as_the_weights_say_however_members_drain() {
    for seed in 0..50 {
        let (members, places) = federation(&[None; 3]);
        let policy = weighted(&[3.0, 2.0, 1.0]);
        let split = Split::new(&policy, &members, &places, 0).unwrap();
        let mut rng = Rng::with_seed(seed);
        let mut tallies = [Tally::default(); 3];
        let mut left = 6000;
        while left > 0 {
            let due = split.deal(&tallies.map(|tally| tally.handed), left, &[], &mut rng);
            for (tally, due) in tallies.iter_mut().zip(due) {
                let range = tally.next_range(4, due.into());
                tally.handed += range;
                tally.open += range;
                assert!(tally.open <= 4 + 2 * (tally.handed / 16).max(4), "seed {seed}");
                tally.open -= rng.u64(..=tally.open);
                left -= range as u32;
            }
        }
        assert_eq!(tallies.map(|tally| tally.handed), [3000, 2000, 1000], "seed {seed}");
    }
}

#[test]
fn asks_for_the_busiest_members_are_rerouted() {
    let (mut members, places) = federation(&[None; 5]);
    for (member, load) in members.iter_mut().zip([4000, 4000, 2000, 1000, 0]) {
        member.load = Some(load);
    }
    let policy = FederationPolicy { reroute_above: Some(1000), ..Default::default() };
    let split = Split::new(&policy, &members, &places, 0).unwrap();
    let mut rng = Rng::with_seed(1);
    assert_odds(|| split.for_node("n1", &mut rng), &[0.0625, 0.0625, 0.125, 0.25, 0.5]);
    assert_odds(|| split.for_node("n2", &mut rng), &[0.0, 0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn each_router_chooses_among_members_that_answer() {
    let (mut members, places) = federation(&[Some(5), Some(9), Some(9), Some(99)]);
    members[3].timed_out = true;
    let mut rng = Rng::with_seed(1);
    let mut home = |router, weights: &[f64], node: &str| {
        let policy = FederationPolicy { router, ..weighted(weights) };
        route(&policy, &members, &places, &[node.into()], &mut rng)
    };
    assert_odds(|| home(Router::Weighted, &[3.0, 1.0, 0.0, 9.0], "n1"), &[0.75, 0.25, 0.0, 0.0]);
    assert_odds(|| home(Router::Locality, &[3.0, 1.0, 0.0, 9.0], "n2"), &[0.75, 0.25, 0.0, 0.0]);
    assert_eq!(home(Router::Locality, &[999.0, 1.0], "n1"), Some(1));
    assert_eq!(home(Router::Load, &[1.0; 4], ""), Some(1));
    assert_eq!(home(Router::Weighted, &[0.0, 0.0, 0.0, 1.0], ""), None);
}
