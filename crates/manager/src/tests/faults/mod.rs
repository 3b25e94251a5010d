//! The fault simulation. One seed picks the cluster, the work, the faults and the delays.
//!
//! It runs the real actors, which check their machines' invariants after every step. Its own
//! oracle, in `ledger.rs`, knows only what callers were told and what nodes were made to run.
//!
//! `ROTA_FAULT_SEEDS=7..8` runs one seed again; a wider range runs more.

mod framework;
mod ledger;
mod run;
mod users;

use super::harness::with_manager;
use super::scripted_node::Launched;
use run::Run;

const CONFIG: &str = "node_timeout = '10s'\n[pools.a]\npreempt_after = '1s'\n[pools.b]";

#[test]
fn promises_hold_through_any_faults() {
    let seeds = std::env::var("ROTA_FAULT_SEEDS").unwrap_or("0..300".to_owned());
    let (first, end) = seeds.split_once("..").expect("ROTA_FAULT_SEEDS is a range such as 0..300");
    let has_failed = |&seed: &u64| std::panic::catch_unwind(|| simulate(seed)).is_err();
    let failed: Vec<u64> =
        (first.parse().unwrap()..end.parse().unwrap()).filter(has_failed).take(10).collect();
    assert!(
        failed.is_empty(),
        "these seeds failed; run one again with ROTA_FAULT_SEEDS: {failed:?}"
    );
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
}

fn simulate(seed: u64) -> Vec<Launched> {
    let mut launches = Vec::new();
    with_manager(CONFIG, seed, async |harness| {
        Run::new(harness.clone(), seed).await.run().await;
        launches = harness.launches();
    });
    launches
}
