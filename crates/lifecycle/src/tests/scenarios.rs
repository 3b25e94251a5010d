//! Lost nodes, retries and recovery, one story at a time.

use std::time::Duration;

use rota_model::JobId;
use rota_model::config::Config;
use rota_model::job::JobSpec;
use rota_model::view::{Reason, State};
use rota_protocol::calls::{Action, NodeChange, Retry};

use super::harness::Harness;

/// Long enough for any result to be stored.
const A_MOMENT: Duration = Duration::from_secs(1);

fn until_a_silent_node_is_lost() -> Duration {
    Config::default().node_timeout.0 * 2
}

fn submit(harness: &mut Harness, spec: JobSpec, tasks: u32) -> JobId {
    let answered = harness.submit(spec, tasks);
    harness.wait(A_MOMENT);
    answered.try_recv().unwrap().unwrap()
}

/// The node, index and attempt of each process that runs.
fn running(harness: &Harness) -> Vec<String> {
    let processes = harness.running().into_iter();
    processes
        .map(|(node, tag)| format!("{node}: task {} attempt {}", tag.index, tag.attempt))
        .collect()
}

/// Ends every process that runs, with the code that is given for its task's index.
fn exit_all(harness: &mut Harness, code_of: impl Fn(u32) -> i32) {
    for (node, tag) in harness.running() {
        harness.exit(&node, tag.process, code_of(tag.index));
    }
    harness.wait(A_MOMENT);
}

fn state(harness: &Harness, job: JobId) -> State {
    harness.store.job(job).progress.state
}

/// A job of one task, which runs on node `a` while node `b` is free.
fn one_task_on_a(spec: JobSpec) -> (Harness, JobId) {
    let mut harness = Harness::new(&[("a", 1), ("b", 1)]);
    harness.change_node("b", NodeChange::Drain { reason: None });
    let job = submit(&mut harness, spec, 1);
    harness.change_node("b", NodeChange::Resume);
    harness.settle();
    assert_eq!(running(&harness), ["a: task 0 attempt 1"]);
    (harness, job)
}

#[test]
fn the_task_of_a_lost_node_runs_elsewhere_and_its_first_attempt_is_killed_on_return() {
    let (mut harness, job) = one_task_on_a(JobSpec::default());
    harness.cut_off("a");
    harness.wait(Config::default().node_timeout.0);
    assert_eq!(running(&harness), ["a: task 0 attempt 1"], "it is not lost before its time");

    harness.wait(until_a_silent_node_is_lost());
    assert_eq!(running(&harness), ["a: task 0 attempt 1", "b: task 0 attempt 2"]);

    harness.connect("a");
    harness.settle();
    assert_eq!(running(&harness), ["b: task 0 attempt 2"]);
    exit_all(&mut harness, |_| 0);
    assert_eq!(state(&harness, job), State::Succeeded);
    assert_eq!(harness.store.tasks(job)[0].retries_used, 0, "a lost node costs no retry");
}

#[test]
fn a_task_that_may_not_be_requeued_fails_with_its_node() {
    let (mut harness, job) = one_task_on_a(JobSpec { no_requeue: true, ..JobSpec::default() });
    harness.cut_off("a");
    harness.wait(until_a_silent_node_is_lost());
    let progress = harness.store.job(job).progress;
    assert_eq!((progress.state, progress.reason), (State::Failed, Some(Reason::NodeLost)));
    assert!(harness.keepers["b"].launches.is_empty());
}

#[test]
fn a_banned_node_has_killed_its_task_before_that_runs_elsewhere() {
    let (mut harness, _) = one_task_on_a(JobSpec::default());
    let banned = harness.change_node("a", NodeChange::Ban { reason: None });
    while harness.step() {
        assert!(harness.running().len() <= 1, "two attempts run at once");
    }
    banned.try_recv().unwrap().unwrap();
    harness.wait(A_MOMENT);
    assert_eq!(running(&harness), ["b: task 0 attempt 2"]);
}

#[test]
fn a_task_that_fails_runs_again_until_its_retries_are_used() {
    let (mut harness, job) = one_task_on_a(JobSpec { retries: 2, ..JobSpec::default() });
    for attempt in 1..=3 {
        assert_eq!(harness.running()[0].1.attempt, attempt);
        exit_all(&mut harness, |_| 7);
    }
    let progress = harness.store.job(job).progress;
    assert_eq!((progress.state, progress.exit_code), (State::Failed, Some(7)));
    assert!(harness.keepers.values().all(|keeper| keeper.is_empty()));
}

/// An ended job of four tasks, of which task 2 failed.
fn one_failure_of_four() -> (Harness, JobId) {
    let mut harness = Harness::new(&[("a", 4)]);
    let job = submit(&mut harness, JobSpec::default(), 4);
    exit_all(&mut harness, |index| i32::from(index == 2));
    assert_eq!(state(&harness, job), State::Failed);
    (harness, job)
}

#[test]
fn rota_retry_runs_only_what_failed_and_gives_only_that_more_memory() {
    let (mut harness, job) = one_failure_of_four();
    let retried = harness.retry(Retry { job, memory_mib: Some(4000), ..Retry::default() });
    harness.wait(A_MOMENT);
    assert_eq!(retried.try_recv().unwrap().unwrap(), 1);
    assert_eq!(running(&harness), ["a: task 2 attempt 2"]);

    exit_all(&mut harness, |_| 0);
    assert_eq!(state(&harness, job), State::Succeeded);
    let tasks = harness.store.tasks(job);
    let had_more = tasks.iter().map(|task| task.status.memory_mib == Some(4000));
    assert_eq!(had_more.collect::<Vec<_>>(), [false, false, true, false]);
}

#[test]
fn a_repeated_retry_is_refused_only_once_the_first_has_taken_effect() {
    for steps in 0..20 {
        let (mut harness, job) = one_failure_of_four();
        let first = harness.retry(Retry { job, ..Retry::default() });
        for _ in 0..steps {
            harness.step();
        }
        let repeat = harness.retry(Retry { job, ..Retry::default() });
        let refusal = loop {
            assert!(harness.step(), "the repeat is never answered");
            if let Ok(answer) = repeat.try_recv() {
                break answer.unwrap_err();
            }
        };
        assert_eq!(refusal.message, format!("job {job} has not ended; wait for it first"));
        assert_eq!(first.try_recv().unwrap().unwrap(), 1, "after {steps} steps");
    }
}

#[test]
fn a_cancel_at_any_step_of_a_retry_ends_the_job() {
    for steps in 0..20 {
        let (mut harness, job) = one_failure_of_four();
        harness.retry(Retry { job, ..Retry::default() });
        for _ in 0..steps {
            harness.step();
        }
        let cancelled = harness.control(job, None, Action::Cancel);
        harness.wait(A_MOMENT);
        cancelled.try_recv().unwrap().unwrap();
        assert_eq!(state(&harness, job), State::Cancelled, "after {steps} steps");
        assert!(harness.running().is_empty());
    }
}

#[test]
fn recovery_adopts_what_runs_and_collects_what_ended_meanwhile() {
    let mut harness = Harness::new(&[("a", 2)]);
    let job = submit(&mut harness, JobSpec::default(), 3);
    harness.restart();
    let (node, first) = harness.running().remove(0);
    harness.exit(&node, first.process, 0);

    harness.connect("a");
    harness.wait(A_MOMENT);
    assert_eq!(running(&harness), ["a: task 1 attempt 1", "a: task 2 attempt 1"]);
    exit_all(&mut harness, |_| 0);
    assert_eq!(state(&harness, job), State::Succeeded);
    assert_eq!(harness.keepers["a"].launches.len(), 3);
}

#[test]
fn recovery_starts_no_task_that_an_absent_node_may_be_running() {
    let (mut harness, _) = one_task_on_a(JobSpec::default());
    harness.restart();
    harness.connect("b");
    harness.wait(Config::default().node_timeout.0);
    assert!(harness.keepers["b"].launches.is_empty());

    harness.wait(until_a_silent_node_is_lost());
    assert_eq!(harness.keepers["b"].launches.len(), 1);
}

#[test]
fn a_restart_at_any_step_of_a_jobs_life_runs_each_task_once() {
    for steps in 0..60 {
        let mut harness = Harness::new(&[("a", 2)]);
        let submitted = harness.submit(JobSpec::default(), 3);
        for _ in 0..steps {
            harness.step();
            if let Some((node, tag)) = harness.running().pop() {
                harness.exit(&node, tag.process, 0);
            }
        }
        harness.restart();
        harness.connect("a");
        for _ in 0..4 {
            exit_all(&mut harness, |_| 0);
        }

        let Some(&job) = harness.store.jobs.keys().next() else {
            assert!(submitted.try_recv().is_err(), "a job was accepted and not stored");
            continue;
        };
        assert_eq!(state(&harness, job), State::Succeeded, "after {steps} steps");
        assert_eq!(harness.keepers["a"].launches.len(), 3, "after {steps} steps");
    }
}

#[test]
fn after_a_restart_a_question_waits_a_little_for_the_agent() {
    let mut harness = Harness::new(&[("a", 1), ("b", 1)]);
    harness.restart();
    let for_a = harness.ask_agent("a");
    let for_b = harness.ask_agent("b");
    harness.wait(A_MOMENT);
    harness.connect("a");
    harness.settle();
    assert!(for_a.try_recv().unwrap().is_ok());
    assert!(for_b.try_recv().is_err(), "it has no answer yet");

    harness.wait(A_MOMENT * 5);
    assert_eq!(for_b.try_recv().unwrap().unwrap_err().message, "node b is not connected");
}
