//! Usage outlasts the jobs that it is of.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rota_model::usage::UsageKey;
use rota_model::{JobId, Timestamp};
use rota_protocol::calls::{GetJob, Usage, UsageOverTime, UsageRow};
use rota_protocol::session::FromFramework;
use tokio::time::sleep;

use super::harness::{ADMIN, Harness, array, submission, with_manager};
use super::sessions::busy_session;

impl Harness {
    async fn usage(&self, by: &[UsageKey]) -> Vec<UsageRow> {
        let tz = Some("Asia/Tokyo".to_owned());
        self.call(Usage { to: Timestamp::NEVER, by: by.to_vec(), tz, ..Usage::default() }).await
    }

    async fn has_dropped(&self, job: JobId) -> bool {
        self.call_as(ADMIN, GetJob { job }).await.is_err()
    }
}

/// Each row's names, tasks and whole CPU seconds.
fn summary(rows: &[UsageRow]) -> Vec<String> {
    let line = |row: &UsageRow| {
        let month = row.month.clone().unwrap_or_default();
        format!("{month}/{}/{} {} {:.0}", row.user, row.pool, row.tasks, row.cpu_requested_s)
    };
    rows.iter().map(line).collect()
}

#[test]
fn a_job_is_counted_once_whenever_the_manager_dies_in_its_expiry() {
    for writes in 0..5 {
        with_manager("keep_jobs = '100s'", 0, async |rota| {
            rota.add_node("n", 4).await;
            let job = rota.call_as("ann", submission("10", array(4))).await.unwrap();
            rota.ended(job).await;
            let expected = ["/ann/default 4 40"];
            assert_eq!(summary(&rota.usage(&[]).await), expected);

            sleep(Duration::from_secs(90)).await;
            rota.disk.faults().writes_until_death = Some(writes);
            sleep(Duration::from_secs(60)).await;
            rota.restart().await;
            for _ in 0..60 {
                assert_eq!(summary(&rota.usage(&[]).await), expected, "after {writes} writes");
                sleep(Duration::from_secs(1)).await;
            }
            assert!(rota.has_dropped(job).await);
            assert_eq!(rota.status().await.usage_since, None);
        });
    }
}

#[test]
fn a_task_is_split_between_months_alike_before_and_after_its_job_is_dropped() {
    with_manager("keep_jobs = '100s'\n[pools.default]\n[pools.ann]", 0, async |rota| {
        // 100 seconds before February in Tokyo.
        let start = Timestamp::from("2027-01-31T14:58:20Z".parse::<jiff::Timestamp>().unwrap());
        rota.add_node("n", 4).await;
        rota.wall_jump_ms.fetch_add(start.0 - rota.now().0, Ordering::Relaxed);
        let job = rota.call_as("ann", submission("300", array(1))).await.unwrap();
        rota.call_as("bob", submission("50", array(2))).await.unwrap();
        rota.ended(job).await;

        for _ in 0..2 {
            let by_month = summary(&rota.usage(&[UsageKey::Month, UsageKey::User]).await);
            assert_eq!(
                by_month,
                ["2027-01/ann/ 1 100", "2027-01/bob/ 2 100", "2027-02/ann/ 1 200"]
            );
            let by_pool = summary(&rota.usage(&[UsageKey::Pool]).await);
            assert_eq!(by_pool, ["//ann 1 300", "//default 2 100"]);
            let edges = [0, 100, 3700].map(|seconds| start + Duration::from_secs(seconds)).into();
            assert_eq!(summary(&rota.call(UsageOverTime { edges }).await[1]), ["/ann/ann 1 200"]);
            rota.until(async || rota.has_dropped(job).await).await;
        }
    });
}

#[test]
fn a_frameworks_grants_count_while_they_are_held_and_after_a_restart() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let (link, _pushes) = busy_session(&rota, "5", None).await;
        sleep(Duration::from_secs(25)).await;
        assert_eq!(summary(&rota.usage(&[]).await), ["/admin/default 2 50"]);
        link.deliver(FromFramework::Release(vec![1]));
        sleep(Duration::from_secs(12)).await;
        link.deliver(FromFramework::End { succeeded: true });
        sleep(Duration::from_millis(100)).await;
        rota.restart().await;
        sleep(Duration::from_secs(100)).await;
        assert_eq!(summary(&rota.usage(&[]).await), ["/admin/default 2 62"]);
    });
}
