//! Shares among users, and what the scheduler remembers of them.

use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::view::State;
use rota_model::{Amount, JobId};
use rota_protocol::calls::Shutdown;
use tokio::time::{Instant, sleep};

use super::harness::{Harness, array, submission, with_manager};

fn sized(mut spec: JobSpec, cpus: u64, limit_s: Option<u64>) -> JobSpec {
    spec.shape.resources = Amount::cpus(cpus).into();
    spec.shape.time_limit = limit_s.map(Duration::from_secs);
    spec
}

async fn submit_as(rota: &Harness, user: &str, script: &str, spec: JobSpec) -> JobId {
    rota.call_as(user, submission(script, spec)).await.unwrap()
}

#[test]
fn a_newcomer_starts_at_once_among_streams_whatever_its_limit_and_width() {
    for (streams, stream_limit) in [(4, None), (1, Some(3))] {
        for (cpus, limit) in [(1, None), (1, Some(2)), (1, Some(3600)), (4, Some(3600))] {
            with_manager("", 0, async |rota| {
                rota.add_node("n", 4).await;
                for user in 0..streams {
                    let spec = sized(array(1000), 1, stream_limit);
                    submit_as(&rota, &format!("u{user}"), "1", spec).await;
                    sleep(Duration::from_millis(230)).await;
                }
                sleep(Duration::from_secs(3)).await;
                let began = Instant::now();
                let job =
                    submit_as(&rota, "new", "0", sized(JobSpec::default(), cpus, limit)).await;
                rota.ended(job).await;
                assert!(
                    began.elapsed() < Duration::from_millis(1500),
                    "{streams} {cpus} {limit:?}"
                );
            });
        }
    }
}

/// Which of two jobs, each a user and a time limit, starts first when the one CPU comes free.
async fn first_of(rota: &Harness, contenders: [(&str, u64); 2]) -> usize {
    let blocker = submit_as(rota, "blocker", "2", sized(JobSpec::default(), 1, None)).await;
    rota.running(blocker, 1).await;
    let mut jobs = Vec::new();
    for (user, limit) in contenders {
        jobs.push(submit_as(rota, user, "100", sized(JobSpec::default(), 1, Some(limit))).await);
    }
    sleep(Duration::from_secs(5)).await;
    usize::from(rota.job(jobs[0]).await.state != State::Running)
}

#[test]
fn what_was_learned_outlasts_a_crash_and_a_shutdown() {
    for shuts_down in [false, true] {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 1).await;
            for (script, limit) in [("200", 300), ("1", 3000)] {
                let job =
                    submit_as(&rota, "ann", script, sized(JobSpec::default(), 1, Some(limit)))
                        .await;
                rota.ended(job).await;
            }
            // Only this last run tells the two kinds apart.
            if shuts_down {
                rota.call(Shutdown { kill: false }).await;
            } else {
                sleep(Duration::from_secs(5)).await;
            }
            rota.restart().await;
            assert_eq!(first_of(&rota, [("ann", 300), ("ann", 3000)]).await, 1);
        });
    }
}

#[test]
fn past_use_outlasts_a_crash() {
    with_manager("[pools.default]\nhalf_life = '1h'", 0, async |rota| {
        rota.add_node("n", 1).await;
        let job = submit_as(&rota, "ann", "60", sized(JobSpec::default(), 1, Some(300))).await;
        rota.ended(job).await;
        sleep(Duration::from_secs(5)).await;
        rota.restart().await;
        assert_eq!(first_of(&rota, [("ann", 300), ("bob", 300)]).await, 1);
    });
}
