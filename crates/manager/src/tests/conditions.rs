//! Jobs that wait for a time, a failure, a start, one task, or task by task.

use std::time::Duration;

use futures_util::future::join_all;
use rota_model::JobId;
use rota_model::job::{JobSpec, Need, Parent};
use rota_model::view::{Reason, State};
use rota_protocol::calls::{Action, Control, Retry};
use tokio::time::sleep;

use super::harness::{array, cancel, submission, with_manager};

const MINUTE: Duration = Duration::from_secs(60);

fn waiting_for(mut spec: JobSpec, parents: &[Parent]) -> JobSpec {
    for &parent in parents {
        spec.add_parent(parent);
    }
    spec
}

fn after(parent: JobId, need: Need) -> JobSpec {
    waiting_for(JobSpec::default(), &[Parent::whole(parent, need)])
}

#[test]
fn a_job_begins_at_its_time_even_across_a_restart() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let begin = rota.now() + 10 * MINUTE;
        let mut spec = JobSpec::default();
        spec.set_begin(Some(begin));
        let job = rota.submit("1", spec).await;
        sleep(MINUTE).await;
        rota.restart().await;
        let waiting = rota.job(job).await;
        assert_eq!(waiting.reason, Some(Reason::Dependency));
        assert_eq!(waiting.estimated_start, Some(begin));
        sleep(9 * MINUTE).await;
        let started_at = rota.ended(job).await.started_at.unwrap();
        assert!((begin..begin + MINUTE / 10).contains(&started_at), "{started_at} for {begin}");
    });
}

#[test]
fn a_failure_starts_those_that_wait_for_it_and_a_success_ends_them() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let good = rota.submit("5", JobSpec::default()).await;
        let bad = rota.submit("9 1", JobSpec::default()).await;
        let needed = rota.submit("1", after(bad, Need::Fails)).await;
        let unneeded = rota.submit("1", after(good, Need::Fails)).await;
        let either = [good, bad].map(|job| Parent::whole(job, Need::Fails));
        let mut spec = waiting_for(JobSpec::default(), &either);
        spec.conditions_mut().any_parent = true;
        let after_either = rota.submit("1", spec).await;
        rota.restart().await;
        assert_eq!(rota.ended(unneeded).await.reason, Some(Reason::DependencyFailed));
        let failed_at = rota.ended(bad).await.finished_at;
        for job in [needed, after_either] {
            let job = rota.ended(job).await;
            assert_eq!(job.state, State::Succeeded);
            assert!(job.started_at >= failed_at);
        }
    });
}

#[test]
fn a_job_follows_a_start_by_its_delay_or_waits_for_one_task() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        let parent = rota.submit("900", JobSpec { hold: true, ..array(2) }).await;
        let delayed = rota.submit("1", after(parent, Need::Starts(MINUTE))).await;
        let task = |index| Parent { job: parent, task: Some(index), need: Need::Fails };
        let after_first = rota.submit("1", waiting_for(JobSpec::default(), &[task(0)])).await;
        let after_second = rota.submit("1", waiting_for(JobSpec::default(), &[task(1)])).await;
        sleep(2 * MINUTE).await;
        rota.call(Control { job: parent, task: None, action: Action::Release }).await;
        let started_at = rota.ended(delayed).await.started_at.unwrap();
        assert_eq!(started_at.since(rota.job(parent).await.started_at.unwrap()).as_secs(), 60);

        rota.call(Control { task: Some(1), ..cancel(parent) }).await;
        assert_eq!(rota.ended(after_second).await.state, State::Succeeded);
        rota.restart().await;
        let late = rota.submit("1", waiting_for(JobSpec::default(), &[task(1)])).await;
        assert_eq!(rota.ended(late).await.state, State::Succeeded);
        assert_eq!(rota.job(after_first).await.state, State::Pending);
        sleep(15 * MINUTE).await;
        assert_eq!(rota.ended(after_first).await.reason, Some(Reason::DependencyFailed));
    });
}

#[test]
fn each_task_runs_once_and_only_after_its_counterparts_have_succeeded() {
    const TASKS: u32 = 12;
    for seed in 0..40 {
        with_manager("", seed, async |rota| {
            let mut rng = fastrand::Rng::with_seed(seed);
            rota.add_node("n", 5).await;
            let limited = |most| JobSpec { max_running: Some(most), ..array(TASKS) };
            let parents = [rota.submit("7", limited(2)).await, rota.submit("3", limited(1)).await];
            let each = parents.map(|job| Parent::whole(job, Need::EachTask));
            let child = rota.submit("2", waiting_for(array(TASKS), &each)).await;
            for _ in 0..4 {
                sleep(Duration::from_millis(rng.u64(..9000))).await;
                if rng.bool() {
                    rota.restart().await;
                } else {
                    let task = Some(rng.u32(..TASKS));
                    rota.call(Control { task, ..cancel(parents[rng.usize(..2)]) }).await;
                }
            }

            let ended = rota.ended(child).await;
            let counterparts = [rota.tasks(parents[0]).await, rota.tasks(parents[1]).await];
            for (position, task) in rota.tasks(child).await.into_iter().enumerate() {
                let own = counterparts.each_ref().map(|tasks| &tasks[position]);
                let may_run = own.iter().all(|parent| parent.state == State::Succeeded);
                assert_eq!(task.state == State::Succeeded, may_run, "seed {seed}: {task:?}");
                assert_eq!(task.attempt, u32::from(may_run), "seed {seed}: {task:?}");
                // A scripted node does not report when an adopted task started.
                let start = task.finished_at.map(|end| end.before(Duration::from_secs(2)));
                assert!(!may_run || own.iter().all(|parent| parent.finished_at <= start));
            }
            if ended.state == State::Succeeded {
                assert!(ended.started_at < rota.job(parents[0]).await.finished_at);
                return;
            }
            assert_eq!(ended.reason, Some(Reason::DependencyFailed), "seed {seed}");
            for job in [parents[0], parents[1], child] {
                if rota.ended(job).await.state != State::Succeeded {
                    rota.call(Retry { job, ..Retry::default() }).await;
                }
                assert_eq!(rota.ended(job).await.state, State::Succeeded, "seed {seed}");
            }
        });
    }
}

#[test]
fn singletons_run_one_at_a_time_even_if_they_come_together() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 8).await;
        let mut spec = JobSpec { name: "chain".to_owned(), ..JobSpec::default() };
        spec.conditions_mut().singleton = true;
        let jobs = join_all((0..4).map(|_| rota.call(submission("10", spec.clone())))).await;
        let mut spans = Vec::new();
        for job in jobs {
            let job = rota.ended(job).await;
            spans.push((job.started_at, job.finished_at));
        }
        spans.sort();
        assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{spans:?}");
    });
}
