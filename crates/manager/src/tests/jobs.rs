use std::time::Duration;

use futures_util::future::join_all;
use rota_model::JobId;
use rota_model::ask::Gang;
use rota_model::job::JobSpec;
use rota_model::units::Milli;
use rota_model::view::{Reason, State};
use rota_protocol::Code;
use rota_protocol::calls::{Action, Control, GetJob, Retry, SetSafeMode, StartStep, Why};
use tokio::time::{Instant, sleep};

use super::harness::{ADMIN, array, command, submission, with_manager};

fn after(parent: JobId) -> JobSpec {
    JobSpec { after: vec![parent], ..JobSpec::default() }
}

#[test]
fn one_key_gives_one_job_even_at_once_or_across_a_restart() {
    with_manager("", 0, async |rota| {
        let keyed = || submission("1", JobSpec { key: Some("k".to_owned()), ..JobSpec::default() });
        assert_eq!(join_all((0..8).map(|_| rota.call(keyed()))).await, [JobId(1); 8]);
        rota.restart().await;
        assert_eq!(rota.call(keyed()).await, JobId(1));
        assert_eq!(rota.call_as("other", keyed()).await, Ok(JobId(2)));
    });
}

#[test]
fn max_running_holds_with_retries() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 8).await;
        let began = Instant::now();
        let job =
            rota.submit("10 1 0", JobSpec { max_running: Some(2), retries: 1, ..array(4) }).await;
        assert_eq!(rota.ended(job).await.state, State::Succeeded);
        assert_eq!(rota.launches().len(), 8);
        assert!((40..60).contains(&began.elapsed().as_secs()), "eight attempts run two at a time");
    });
}

#[test]
fn a_failed_parent_ends_its_dependants_whenever_they_were_submitted() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let parent = rota.submit("5 1", JobSpec::default()).await;
        let child = rota.submit("1", after(parent)).await;
        let grandchild = rota.submit("1", after(child)).await;
        let cleanup =
            rota.submit("1", JobSpec { after_any: vec![child], ..JobSpec::default() }).await;
        rota.restart().await;
        assert_eq!(rota.call(Why { job: child }).await.reason, Some(Reason::Dependency));
        assert_eq!(rota.ended(cleanup).await.state, State::Succeeded);
        for job in [child, grandchild, rota.submit("1", after(parent)).await] {
            assert_eq!(rota.ended(job).await.reason, Some(Reason::DependencyFailed));
        }
        assert_eq!(rota.launches().len(), 2);
        assert_eq!(
            rota.call_as(ADMIN, submission("1", after(JobId(99)))).await.unwrap_err().code,
            Code::NotFound
        );
    });
}

#[test]
fn retry_runs_again_only_what_did_not_succeed() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let job = rota.submit("5", array(3)).await;
        rota.call(Control { job, task: Some(2), action: Action::Cancel }).await;
        rota.restart().await;
        assert_eq!(rota.ended(job).await.tasks.cancelled, 1);
        assert_eq!(rota.call(Retry { job, ..Retry::default() }).await, 1);
        assert_eq!(rota.ended(job).await.tasks.succeeded, 3);
        assert_eq!(
            rota.launches().iter().map(|launch| launch.tag.index).collect::<Vec<_>>(),
            [0, 1, 2]
        );
    });
}

#[test]
fn a_hold_and_safe_mode_each_outlast_a_restart() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        rota.call(SetSafeMode { on: true }).await;
        let job = rota.submit("1", JobSpec::default()).await;
        rota.call(Control { job, task: None, action: Action::Hold }).await;
        rota.restart().await;
        assert_eq!(rota.job(job).await.reason, Some(Reason::Held));
        rota.call(Control { job, task: None, action: Action::Release }).await;
        sleep(Duration::from_secs(60)).await;
        assert_eq!(rota.job(job).await.reason, Some(Reason::SafeMode));
        rota.call(SetSafeMode { on: false }).await;
        assert_eq!(rota.ended(job).await.state, State::Succeeded);
    });
}

#[test]
fn a_gang_that_loses_a_member_is_requeued_whole() {
    with_manager("", 0, async |rota| {
        rota.add_node("a", 1).await;
        let doomed = rota.add_node("b", 1).await;
        let job = rota
            .submit(
                "100",
                JobSpec { gang: Some(Gang { size: 2, per_node: None }), ..JobSpec::default() },
            )
            .await;
        rota.running(job, 2).await;
        doomed.lose_keeper();
        assert_eq!(rota.ended(job).await.state, State::Succeeded);
        assert_eq!(
            rota.tasks(job).await.iter().map(|task| task.attempt).collect::<Vec<_>>(),
            [2, 2]
        );
    });
}

#[test]
fn preemption_uses_up_no_retry_and_fails_only_what_cannot_run_again() {
    with_manager(
        "[pools.a]\nweight = 1000\nmin = { cpus = 2 }\npreempt_after = '1s'",
        0,
        async |rota| {
            rota.add_node("n", 2).await;
            let patient = rota.submit("100", JobSpec::default()).await;
            let fragile =
                rota.submit("100", JobSpec { no_requeue: true, ..JobSpec::default() }).await;
            rota.running(fragile, 1).await;
            rota.submit("5", JobSpec { pool: Some("a".into()), ..array(2) }).await;
            assert_eq!(rota.ended(fragile).await.reason, Some(Reason::Preempted));
            assert_eq!(rota.ended(patient).await.state, State::Succeeded);
            assert_eq!(rota.tasks(patient).await[0].attempt, 2);
        },
    );
}

#[test]
fn a_full_disk_refuses_submits_and_work_resumes_when_there_is_room() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let job = rota.submit("1", JobSpec::default()).await;
        rota.running(job, 1).await;
        rota.disk.faults().is_full = true;
        let refusal = rota.call_as(ADMIN, submission("1", JobSpec::default())).await.unwrap_err();
        assert!(refusal.message.contains("is full"), "{refusal}");
        sleep(Duration::from_secs(100)).await;
        assert_eq!(
            rota.job(job).await.state,
            State::Running,
            "a result that is not stored must not be shown"
        );
        rota.disk.faults().is_full = false;
        assert_eq!(rota.ended(job).await.state, State::Succeeded);
    });
}

#[test]
fn only_its_owner_or_an_admin_may_change_a_job() {
    with_manager("", 0, async |rota| {
        let job = rota.call_as("ann", submission("1", JobSpec::default())).await.unwrap();
        let cancel = Control { job, task: None, action: Action::Cancel };
        assert_eq!(rota.call_as("bob", cancel.clone()).await.unwrap_err().code, Code::Forbidden);
        assert_eq!(
            rota.call_as("ann", SetSafeMode { on: true }).await.unwrap_err().code,
            Code::Forbidden
        );
        assert_eq!(rota.call_as("ann", cancel).await, Ok(()));
    });
}

#[test]
fn an_old_job_expires_with_all_its_records_and_its_id_is_not_reused() {
    with_manager("keep_jobs = '1m'", 0, async |rota| {
        rota.add_node("n", 4).await;
        let job = rota.submit("1", array(5)).await;
        // A read that fails must not leave its tasks' records behind.
        rota.disk.faults().failing_reads = (3, b"t/");
        rota.until(async || rota.call_as(ADMIN, GetJob { job }).await.is_err()).await;
        let lasting_tables = [b"m/", b"n/", b"u/", b"h/"];
        let is_the_clusters =
            |key: &Vec<u8>| lasting_tables.iter().any(|table| key.starts_with(*table));
        rota.until(async || rota.disk.keys().iter().all(is_the_clusters)).await;
        rota.restart().await;
        assert_eq!(rota.submit("1", JobSpec::default()).await, JobId(2));
    });
}

#[test]
fn a_read_that_fails_delays_a_job_and_fails_nothing() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let job = rota.submit("100", array(5)).await;
        rota.running(job, 2).await;
        // The restarted manager reads the command again, while two tasks run.
        rota.restart().await;
        rota.disk.faults().failing_reads = (5, b"c/");
        assert_eq!(rota.ended(job).await.tasks.succeeded, 5);
        assert_eq!(rota.disk.faults().failing_reads.0, 0);
        assert_eq!(rota.launches().len(), 5);
    });
}

#[test]
fn a_step_has_the_memory_that_its_task_was_raised_to() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let mut spec = JobSpec { retry_mem: Some(Milli(2000)), ..JobSpec::default() };
        spec.shape.resources.amount.memory_mib = 100;
        let job = rota.submit("10 137 0", spec).await;
        rota.until(async || rota.launches().len() == 2).await;
        rota.call(StartStep { job, task: 0, member: 0, step: 1, command: command("1") }).await;
        rota.ended(job).await;
        let sizes: Vec<u64> =
            rota.launches().iter().map(|launch| launch.amount.memory_mib).collect();
        assert_eq!(sizes, [100, 200, 200]);
    });
}

#[test]
fn the_cancel_of_one_task_outlasts_a_restart_before_its_node_hears() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 2).await;
        let job = rota.submit("1000", array(2)).await;
        rota.running(job, 2).await;
        node.cut_off(Duration::from_secs(5));
        rota.call(Control { job, task: Some(1), action: Action::Cancel }).await;
        rota.restart().await;
        let tasks = rota.ended(job).await.tasks;
        assert_eq!((tasks.succeeded, tasks.cancelled), (1, 1));
    });
}
