//! Bounds on `--notify` commands, and on schedules that fire too often.

use std::time::Duration;

use rota_model::job::{JobSpec, ListSource};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::schedule::{Overlap, RunOutcome, Timetable};
use rota_model::view::{JobView, Reason, State};
use rota_model::{JobId, ScheduleId, limits};
use rota_protocol::calls::{
    Action, AddSchedule, Control, GetStatus, LastJob, ListJobs, ListSchedules, RunSchedule,
};
use tokio::time::sleep;

use super::harness::{Harness, cancel, submission, with_manager};

impl Harness {
    /// Submits and cancels held jobs of Ann's, whose command runs for a second.
    async fn cancel_held_jobs(&self, count: usize) {
        let spec = JobSpec { hold: true, notify: Some("1".to_owned()), ..JobSpec::default() };
        let mut jobs = Vec::new();
        for _ in 0..count {
            jobs.push(self.call_as("ann", submission("1", spec.clone())).await.unwrap());
        }
        for job in jobs {
            self.call(cancel(job)).await;
        }
    }

    async fn commands(&self) -> Vec<JobView> {
        let query = ListJobs { limit: usize::MAX, notifications: true, ..ListJobs::default() };
        let mut jobs = self.call(query).await;
        jobs.retain(|job| job.is_notification);
        jobs
    }
}

/// The most of these jobs that ran at one time.
fn most_at_once(jobs: &[JobView]) -> usize {
    let runs_at = |time, job: &JobView| job.started_at <= time && time < job.finished_at;
    let at_starts =
        jobs.iter().map(|job| jobs.iter().filter(|other| runs_at(job.started_at, other)).count());
    at_starts.max().unwrap()
}

#[test]
fn three_hundred_commands_take_turns_within_their_users_limit_and_through_a_restart() {
    for (config, most) in [
        ("", limits::RUNNING_NOTIFICATIONS),
        ("users.ann.max.cpus = 1", 1),
        ("pools.default.max_per_user.cpus = 2", 2),
    ] {
        with_manager(config, 0, async |rota| {
            rota.add_node("n", 64).await;
            rota.cancel_held_jobs(300).await;
            sleep(Duration::from_millis(30_500)).await;
            rota.restart().await;
            sleep(Duration::from_secs(400)).await;

            let commands = rota.commands().await;
            assert!(commands.iter().all(|job| job.state == State::Succeeded), "{config}");
            assert_eq!(rota.network.notified.borrow().len(), 300, "{config}");
            assert_eq!(most_at_once(&commands), most, "{config}");
            let listed = rota.call(ListJobs { limit: usize::MAX, ..ListJobs::default() }).await;
            assert_eq!(listed.len(), 300);
            assert_eq!(rota.call(GetStatus {}).await.jobs.total(), 300);
        });
    }
}

#[test]
fn a_command_waits_while_its_user_is_at_their_limit() {
    with_manager("users.ann.max.cpus = 1", 0, async |rota| {
        rota.add_node("n", 4).await;
        let long = rota.call_as("ann", submission("100", JobSpec::default())).await.unwrap();
        rota.running(long, 1).await;
        rota.cancel_held_jobs(1).await;
        sleep(Duration::from_secs(90)).await;
        assert!(rota.network.notified.borrow().is_empty());
        sleep(Duration::from_secs(20)).await;
        assert_eq!(rota.network.notified.borrow().len(), 1);
    });
}

#[test]
fn a_command_that_its_user_releases_out_of_turn_is_cancelled() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        rota.cancel_held_jobs(20).await;
        sleep(Duration::from_millis(100)).await;
        let job = JobId(40);
        rota.call_as("ann", Control { job, task: None, action: Action::Release }).await.unwrap();
        assert_eq!(rota.ended(job).await.state, State::Cancelled);
    });
}

#[test]
fn the_jobs_that_read_lists_take_turns_and_are_nobodys_last_job() {
    with_manager("", 0, async |rota| {
        let source = ListSource { path: "list.txt".into(), ..ListSource::default() };
        let spec = JobSpec { list_at_start: Some(Box::new(source)), ..JobSpec::default() };
        // There is no node, so no list is ever read.
        let count = limits::RUNNING_NOTIFICATIONS + 2;
        for _ in 0..count {
            let job = rota.submit("1", spec.clone()).await;
            sleep(Duration::from_secs(1)).await;
            assert_eq!(rota.job(job).await.state, State::Pending);
            assert_eq!(rota.call(LastJob {}).await, job);
        }
        let readers = rota.commands().await;
        assert_eq!(readers.len(), count);
        assert_eq!(readers.iter().filter(|job| job.reason == Some(Reason::Held)).count(), 2);
    });
}

#[test]
fn lists_that_no_node_can_read_delay_no_command() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        let source = ListSource { path: "list.txt".into(), ..ListSource::default() };
        let mut spec = JobSpec { list_at_start: Some(Box::new(source)), ..JobSpec::default() };
        spec.exclude.push("n".into());
        spec.wait_for_node = true;
        for _ in 0..limits::RUNNING_NOTIFICATIONS {
            rota.call_as("ann", submission("1", spec.clone())).await.unwrap();
        }
        sleep(Duration::from_secs(1)).await;
        let readers = rota.commands().await;
        let waiting = readers.iter().filter(|job| job.state == State::Pending);
        assert_eq!(waiting.count(), limits::RUNNING_NOTIFICATIONS);

        rota.cancel_held_jobs(1).await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(rota.network.notified.borrow().len(), 1);
    });
}

fn every_second(jobs: usize) -> AddSchedule {
    let step = |number: usize| {
        let spec = JobSpec { name: number.to_string(), hold: true, ..JobSpec::default() };
        PipelineJob { job: submission("1", spec).job, ..PipelineJob::default() }
    };
    AddSchedule {
        timetable: Timetable {
            cron: "* * * * * *".to_owned(),
            tz: "UTC".to_owned(),
            overlap: Overlap::Allow,
            ..Timetable::default()
        },
        pipeline: Pipeline { jobs: (0..jobs).map(step).collect(), ..Pipeline::default() },
        nonce: None,
    }
}

#[test]
fn ten_large_schedules_that_fire_every_second_are_held_to_their_users_allowance() {
    with_manager("", 0, async |rota| {
        rota.call_as("bob", every_second(1)).await.unwrap();
        let began = rota.now();
        for _ in 0..10 {
            rota.call(every_second(limits::PIPELINE_JOBS)).await;
        }
        sleep(Duration::from_secs(12)).await;
        let of_bob = async || {
            let query =
                ListJobs { limit: usize::MAX, user: Some("bob".into()), ..ListJobs::default() };
            rota.call(query).await.len() as u64
        };
        // One of Bob's jobs may come between the two counts.
        let flooded = async || {
            let all = rota.call(GetStatus {}).await.jobs.total();
            (all - of_bob().await).next_multiple_of(10)
        };
        assert_eq!(flooded().await, 3000);
        let by_hand = rota.call_as("admin", RunSchedule { id: ScheduleId(2), nonce: None }).await;
        assert!(by_hand.unwrap_err().message.contains("1000 a minute"));

        sleep(Duration::from_secs(60)).await;
        assert_eq!(flooded().await, 4000);
        assert!(
            of_bob().await + 1 >= rota.now().since(began).as_secs(),
            "another user's fire on time"
        );
        for schedule in &rota.call(ListSchedules {}).await[1..] {
            let refused = schedule.runs.iter().find(|run| run.outcome == RunOutcome::Refused);
            assert!(refused.unwrap().message.as_ref().unwrap().contains("3000 jobs at once"));
        }
    });
}
