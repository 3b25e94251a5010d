//! `rota retry`.

use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::view::{Reason, State};
use rota_model::{JobId, Timestamp};
use rota_protocol::calls::{Action, Control, GetJob, Retry, Usage};
use tokio::time::{sleep, timeout};

use super::harness::{ADMIN, array, cancel, with_manager};

fn retry(job: JobId) -> Retry {
    Retry { job, ..Retry::default() }
}

#[test]
fn a_cancel_at_any_point_of_a_retry_ends_the_job() {
    for rounds in 0..30 {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 2).await;
            let job = rota.submit("1000", array(4)).await;
            rota.running(job, 2).await;
            rota.call(cancel(job)).await;
            rota.ended(job).await;

            rota.call_and_leave(retry(job), rounds).await;
            rota.call(cancel(job)).await;
            sleep(Duration::from_secs(5)).await;
            assert_eq!(rota.job(job).await.state, State::Cancelled, "after {rounds} rounds");
        });
    }
}

#[test]
fn no_cancel_is_acknowledged_while_a_refused_retry_may_have_been_stored() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let job = rota.submit("1000", array(2)).await;
        rota.call(cancel(job)).await;
        rota.ended(job).await;
        sleep(Duration::from_secs(1)).await;

        rota.disk.faults().writes_until_death = Some(1);
        assert!(rota.call_as(ADMIN, retry(job)).await.is_err());
        let cancelled = timeout(Duration::from_secs(5), rota.call_as(ADMIN, cancel(job))).await;
        assert!(cancelled.is_err(), "it was answered with {cancelled:?}");
        rota.restart().await;
        rota.running(job, 2).await;
    });
}

#[test]
fn more_memory_counts_only_for_the_attempts_that_had_it() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        let mut spec = array(4);
        spec.shape.resources.amount.memory_mib = 100;
        let job = rota.submit("10", spec).await;
        rota.running(job, 4).await;
        sleep(Duration::from_secs(5)).await;
        rota.call(Control { job, task: Some(2), action: Action::Cancel }).await;
        rota.ended(job).await;
        rota.call(Retry { memory_mib: Some(1000), ..retry(job) }).await;
        rota.ended(job).await;

        let sizes: Vec<_> =
            rota.tasks(job).await.iter().map(|task| task.memory_mib.unwrap()).collect();
        assert_eq!(sizes, [100, 100, 1000, 100]);
        let usage = rota
            .call(Usage {
                from: Timestamp(0),
                to: rota.now() + Duration::from_secs(1),
                ..Usage::default()
            })
            .await;
        let expected = 100.0 * (3.0 * 10.0 + 5.3) + 1000.0 * 10.0;
        assert!((usage[0].memory_requested_mib_s - expected).abs() < 20.0, "{usage:?}");
    });
}

#[test]
fn a_job_is_not_retried_past_a_parent_that_failed_and_has_expired() {
    for (script, may_run) in [("1 1", false), ("1", true)] {
        with_manager("keep_jobs = '100s'", 0, async |rota| {
            rota.add_node("n", 1).await;
            let parent = rota.submit(script, JobSpec::default()).await;
            rota.ended(parent).await;
            sleep(Duration::from_secs(60)).await;
            let held = JobSpec { after: vec![parent], hold: true, ..JobSpec::default() };
            let child = rota.submit("1", held).await;
            rota.call(cancel(child)).await;
            let reason = rota.ended(child).await.reason;
            assert_eq!(reason == Some(Reason::DependencyFailed), !may_run);

            rota.until(async || rota.call_as(ADMIN, GetJob { job: parent }).await.is_err()).await;
            rota.restart().await;
            let retried = rota.call_as(ADMIN, retry(child)).await;
            assert_eq!(retried.is_ok(), may_run, "{retried:?}");
            assert_eq!(rota.ended(child).await.state == State::Succeeded, may_run);
        });
    }
}
