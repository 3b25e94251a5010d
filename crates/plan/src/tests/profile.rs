use std::ops::Range;

use fastrand::Rng;
use rota_model::{Amount, Run, Timeline};

use super::requests::CAPACITY;
use crate::profile::Profile;
use crate::share::Scale;

fn random_span(rng: &mut Rng) -> Range<i64> {
    let start = rng.i64(0..5000);
    start..start + rng.i64(1..700)
}

#[test]
fn a_profile_agrees_with_a_plain_timeline() {
    const RUNS: usize = 750;
    let mut rng = Rng::with_seed(1);
    let mut timeline = Timeline::new();
    let mut profile = Profile::new(CAPACITY, &timeline);
    let mut added = Vec::new();
    for round in 0..2 * RUNS {
        if round < RUNS {
            let amount = Amount::cpus(rng.u64(..3)).with_memory_mib(rng.u64(..300));
            let run = Run::new(random_span(&mut rng), amount);
            profile.add(run);
            timeline.add(run.span(), run.amount);
            added.push(run);
        } else {
            let run = added.swap_remove(rng.usize(..added.len()));
            profile.subtract(run);
            timeline.subtract(run.span(), run.amount);
        }
        profile.check_invariants();

        let span = random_span(&mut rng);
        let cost = |extra| {
            let share = |run: Run| u128::from(Scale::of(CAPACITY).share(run.amount + extra));
            timeline.cover(span.clone()).map(|run| share(run) * (run.end - run.start) as u128).sum()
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
