//! What one user or one node can do to the others.

use std::time::Duration;

use futures_util::future::join_all;
use rota_model::job::JobSpec;
use rota_model::view::{NodeState, Reason, State};
use rota_model::{JobId, TaskSet, limits};
use rota_protocol::calls::{Events, GetJob, ListJobs, ReportFault, Retry};
use rota_protocol::session::Attach;
use rota_protocol::{Code, Document, Pages};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::harness::{ADMIN, Harness, array, cancel, submission, with_manager};

async fn drained(rota: &Harness) -> usize {
    rota.nodes().await.iter().filter(|node| node.state == NodeState::Draining).count()
}

fn held() -> JobSpec {
    JobSpec { hold: true, ..JobSpec::default() }
}

#[test]
fn automatic_drains_stop_at_their_part_of_the_cluster() {
    for (config, most) in
        [("", 3), ("nodes.max_auto_drained = 0.2", 1), ("nodes.max_auto_drained = 0", 0)]
    {
        with_manager(config, 0, async |rota| {
            for name in ["a", "b", "c", "d", "e"] {
                rota.add_node(name, 2).await.fails_launches.set(true);
            }
            let job = rota.ended(rota.submit("1", array(20)).await).await;
            assert_eq!(job.reason, Some(Reason::LaunchFailed));
            assert_eq!(drained(&rota).await, most);
            assert_eq!(
                rota.nodes().await.iter().filter(|node| node.warning.is_some()).count(),
                5 - most
            );

            rota.restart().await;
            rota.ended(rota.submit("1", array(20)).await).await;
            assert_eq!(drained(&rota).await, most);
        });
    }
}

#[test]
fn it_takes_the_frameworks_of_three_users_to_drain_a_node() {
    with_manager("session_timeout = '1d'", 0, async |rota| {
        rota.add_node("n", 1).await;
        let manager = rota.manager();
        let mut last_session = JobId(0);
        let mut report = async |user: &str| {
            let attach = Attach {
                handle: Uuid::new_v4(),
                start: Some(Default::default()),
                holding: Vec::new(),
            };
            manager.frameworks().attach(&manager.caller(user.into()), attach).await.unwrap();
            last_session.0 += 1;
            let call =
                ReportFault { session: last_session, node: "n".into(), cause: "no disk".into() };
            let refusal = rota.call_as("nobody", call.clone()).await.unwrap_err();
            assert_eq!(refusal.code, Code::Forbidden);
            rota.call_as(user, call).await.unwrap();
            sleep(Duration::from_secs(1)).await;
        };
        report("cy").await;
        sleep(Duration::from_secs(3601)).await;
        for user in ["ann", "ann", "ann", "bob"] {
            report(user).await;
        }
        assert_eq!(drained(&rota).await, 0);
        report("cy").await;
        assert_eq!(drained(&rota).await, 1);
        assert!(rota.nodes().await[0].reason.as_ref().unwrap().contains("no disk"));
    });
}

#[test]
fn a_user_has_only_so_many_jobs_waiting_however_they_come() {
    with_manager("pools.default.max_waiting_per_user = 3", 0, async |rota| {
        rota.add_node("n", 1).await;
        let submit = |user, spec| rota.call_as(user, submission("1000", spec));
        let running = submit("ann", JobSpec::default()).await.unwrap();
        rota.running(running, 1).await;
        let together = join_all((0..20).map(|_| submit("ann", held()))).await;
        let accepted: Vec<JobId> = together.into_iter().flatten().collect();
        assert_eq!(accepted.len(), 3);
        submit("bob", held()).await.unwrap();

        rota.restart().await;
        rota.running(running, 1).await;
        let refusal = submit("ann", held()).await.unwrap_err();
        assert!(refusal.message.contains("max_waiting_per_user"), "{refusal}");
        rota.call(cancel(accepted[0])).await;
        submit("ann", held()).await.unwrap();
        let retry = Retry { job: accepted[0], ..Retry::default() };
        assert_eq!(rota.call_as("ann", retry).await.unwrap_err(), refusal);
    });
}

#[test]
fn a_retried_job_takes_one_of_its_owners_places() {
    with_manager("pools.default.max_waiting_per_user = 1", 0, async |rota| {
        // There is no node, so a job that is retried waits.
        let mut jobs = Vec::new();
        for _ in 0..2 {
            let job = rota.call_as("ann", submission("1", held())).await.unwrap();
            rota.call(cancel(job)).await;
            rota.ended(job).await;
            jobs.push(job);
        }
        let retry = |user, job| rota.call_as(user, Retry { job, ..Retry::default() });
        let together = join_all([retry("ann", jobs[0]), retry("ann", jobs[0])]).await;
        let refusals: Vec<_> = together.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals.len(), 1);
        assert!(refusals[0].message.contains("has not ended"), "{refusals:?}");

        let by_admin = retry(ADMIN, jobs[1]).await.unwrap_err();
        assert!(by_admin.message.starts_with("ann may have 1 jobs waiting"), "{by_admin}");
    });
}

#[test]
fn listings_and_events_of_large_jobs_fit_in_a_frame() {
    with_manager("", 0, async |rota| {
        let start = rota.call(Events::default()).await.cursor;
        let ragged = TaskSet::of((0..limits::ARRAY_RANGES as u32).map(|range| range * 80_000));
        let jobs = 130;
        for _ in 0..jobs {
            rota.submit("1", JobSpec { array: ragged.clone(), ..held() }).await;
        }
        let mut pages = Pages::<rota_model::view::JobView>::default();
        while pages.has_more() {
            let before = pages.rows().last().map(|job| job.id);
            let page = rota.call(ListJobs { before, limit: 1000, ..ListJobs::default() }).await;
            assert!(Document::size_of(&page) < limits::FRAME_BYTES / 2);
            pages.add(page);
        }
        assert!(Document::size_of(&pages.rows()) > limits::FRAME_BYTES);
        assert_eq!(pages.rows().len(), jobs);
        assert!(rota.call(Events { after: Some(start), ..Events::default() }).await.missed);
    });
}

#[test]
fn a_user_who_floods_the_manager_waits_only_while_others_use_it() {
    with_manager("", 0, async |rota| {
        let job = rota.call_as("ann", submission("1", held())).await.unwrap();
        let time_for = async |user, calls| {
            let began = Instant::now();
            for _ in 0..calls {
                assert_eq!(rota.call_as(user, GetJob { job }).await.unwrap().state, State::Pending);
            }
            began.elapsed()
        };
        assert_eq!(time_for("ann", 20_000).await, Duration::ZERO);
        assert_eq!(time_for("bob", 100).await, Duration::ZERO);
        assert!(time_for("ann", 1000).await >= Duration::from_millis(150));
        assert_eq!(time_for("bob", 100).await, Duration::ZERO);
    });
}
