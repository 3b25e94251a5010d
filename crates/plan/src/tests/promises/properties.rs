//! Random scenarios. `ROTA_SEEDS=10000` runs more of them, and `ROTA_SEED=7` one.

use std::ops::Range;

use fastrand::Rng;

use super::scenario::Scenario;
use super::{checker, draw, world};

const USUAL_SEEDS: u64 = 300;

pub(super) fn seeds() -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match number("ROTA_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("ROTA_SEEDS").unwrap_or(USUAL_SEEDS),
    }
}

/// Returns how many promises were made with no warning to follow, for each seed on average.
fn check_seeds(draw: fn(&mut Rng) -> Scenario) -> f64 {
    let mut promises = 0;
    let mut warned = 0;
    let mut failures = Vec::new();
    for seed in seeds() {
        let scenario = draw(&mut Rng::with_seed(seed));
        let record = world::play(&scenario);
        promises += record.promises.len();
        warned += record.promises.iter().filter(|promise| promise.was_warned).count();
        if let Some(fault) = checker::faults(&scenario, &record).first() {
            failures.push(format!("seed {seed}: {fault}"));
        }
        if seeds().count() == 1 {
            println!("{}", describe(&scenario, &record));
        }
    }
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    println!("{promises} promises in {} seeds, {warned} with a warning", seeds().count());
    (promises - warned) as f64 / seeds().count() as f64
}

fn describe(scenario: &Scenario, record: &super::scenario::Record) -> String {
    let mut lines = vec![format!("{:?}", Scenario { events: Vec::new(), ..scenario.clone() })];
    lines.extend(scenario.events.iter().map(|event| format!("{event:?}")));
    lines
        .extend(record.jobs.iter().enumerate().map(|(index, job)| format!("job {index}: {job:?}")));
    lines.extend(record.promises.iter().map(|promise| format!("{promise:?}")));
    lines.extend(record.attempts.iter().map(|attempt| format!("{attempt:?}")));
    lines.extend(record.layouts.iter().cloned());
    lines.join("\n")
}

#[test]
fn no_accepted_deadline_is_missed_and_no_node_is_overcommitted() {
    let kept = check_seeds(draw::scenario);
    assert!(kept > 2.0, "only {kept} promises were made in an average scenario");
}

#[test]
fn after_a_node_is_lost_a_deadline_is_kept_or_its_owner_is_warned() {
    let kept = check_seeds(draw::scenario_with_loss);
    assert!(kept > 1.0, "only {kept} promises were kept in an average scenario");
}
