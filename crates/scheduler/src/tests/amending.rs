//! Changing a session that is open, and naming one that is closed.

use std::time::Duration;

use rota_model::job::Priority;
use rota_model::usage::Sums;
use rota_model::{Amount, Invalid};

use super::cluster::{Cluster, cpus, lasting};
use crate::{Retiming, SessionKey, SessionSpec};

fn retime(
    cluster: &mut Cluster,
    session: SessionKey,
    seconds: u64,
    overrides_holds: bool,
) -> Result<(), Invalid> {
    let retiming =
        Retiming { time_limit: Duration::from_secs(seconds), overrides_holds, dry_run: false };
    let outcome = cluster.scheduler.retime(cluster.now, session, retiming);
    cluster.scheduler.check_invariants();
    outcome
}

#[test]
fn work_that_was_let_in_ahead_of_a_wide_job_cannot_grow_past_its_start() {
    let mut cluster = Cluster::new("policy = 'easy'", &[Amount::cpus(4)]);
    let first = cluster.submit("a", lasting(cpus(3), 1000), 1);
    cluster.run_at(1);
    cluster.submit("b", lasting(cpus(4), 1000), 1);
    cluster.run_at(2);
    let short = cluster.submit("c", lasting(cpus(1), 100), 1);
    assert_eq!(cluster.run_at(3).len(), 1);

    assert_eq!(retime(&mut cluster, short, 900, false), Ok(()));
    let refusal = retime(&mut cluster, short, 2000, false).unwrap_err();
    assert!(refusal.0.contains("would delay job 2"), "{refusal}");
    let grant = cluster.granted[1].key;
    assert_eq!(cluster.scheduler.time_limit_of(grant).unwrap().0, 903_000);
    assert_eq!(retime(&mut cluster, short, 2000, true), Ok(()));
    // This one took nobody's turn.
    assert_eq!(retime(&mut cluster, first, 5000, false), Ok(()));
}

#[test]
fn a_waiting_job_goes_by_its_new_priority_and_its_new_pools_limit() {
    let mut cluster = Cluster::new("[pools.small]\nmax = { cpus = 1 }", &[Amount::cpus(4)]);
    let older = cluster.submit("a", cpus(4), 1);
    let spec = cluster.spec("a");
    let newer = cluster.submit_as(spec.clone(), cpus(4), 1);
    cluster.scheduler.amend_session(
        cluster.now,
        newer,
        SessionSpec { priority: Priority::High, ..spec },
    );
    assert_eq!(cluster.run()[0].session, newer);
    cluster.close(newer);
    cluster.close(older);

    let spec = cluster.spec("a");
    let moved = cluster.submit_as(spec.clone(), cpus(1), 4);
    cluster.scheduler.amend_session(
        cluster.now,
        moved,
        SessionSpec { pool: "small".into(), ..spec },
    );
    cluster.scheduler.want(moved, &cpus(1), 4);
    assert_eq!(cluster.run().len(), 1);
}

#[test]
fn a_call_that_names_a_closed_session_does_nothing() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    let session = cluster.submit("a", cpus(1), 1);
    cluster.run();
    cluster.close(session);

    assert_eq!(retime(&mut cluster, session, 100, false), Ok(()));
    let now = cluster.now;
    let scheduler = &mut cluster.scheduler;
    scheduler.start_meter(session);
    scheduler.add_to_meter(now, session, Sums::default());
    assert!(scheduler.read_meter(now, session).is_none());
    assert!(!scheduler.has_node_besides(session, &cpus(1), &[]));
    assert_eq!(scheduler.node_without_label(session, "label"), None);
    scheduler.check_invariants();
}
