use std::sync::atomic::Ordering;
use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::schedule::{Missed, Overlap, RunOutcome, ScheduleView, Timetable};
use rota_model::view::{JobView, State};
use rota_model::{JobId, Timestamp};
use rota_protocol::calls::{
    AddSchedule, ChangeSchedule, ListJobs, ListReservations, ListSchedules, PreviewPipeline,
    ScheduleChange, SubmitPipeline,
};
use tokio::time::sleep;

use super::harness::{ADMIN, Harness, array, cancel, submission, with_manager};

const HOUR: Duration = Duration::from_secs(3600);

/// Each step is a number of tasks that run for a number of seconds, after the step before.
fn chain(steps: &[(u32, u64)]) -> Pipeline {
    let job = |(at, &(tasks, seconds)): (usize, &(u32, u64))| {
        let mut spec =
            JobSpec { name: at.to_string(), notify: Some("0".to_owned()), ..array(tasks) };
        spec.shape.time_limit = Some(Duration::from_secs(seconds + 1));
        let after = Vec::from_iter(at.checked_sub(1).map(|parent| parent.to_string()));
        PipelineJob {
            job: submission(&seconds.to_string(), spec).job,
            after,
            ..PipelineJob::default()
        }
    };
    Pipeline {
        name: "night".to_owned(),
        jobs: steps.iter().enumerate().map(job).collect(),
        snapshot: None,
    }
}

fn nightly(cron: &str) -> Timetable {
    Timetable {
        cron: cron.to_owned(),
        tz: "Europe/Berlin".to_owned(),
        by: Some("06:00".to_owned()),
        ..Default::default()
    }
}

impl Harness {
    async fn add_schedule(&self, timetable: Timetable, pipeline: Pipeline) -> ScheduleView {
        self.call(AddSchedule { timetable, pipeline, nonce: None }).await
    }

    async fn schedule(&self) -> ScheduleView {
        self.call(ListSchedules {}).await.remove(0)
    }

    /// The wall clock alone skips there, since a day of heartbeats shows nothing.
    fn skip_to(&self, time: Timestamp) {
        self.wall_jump_ms.fetch_add(time.0 - self.now().0, Ordering::Relaxed);
    }

    async fn jobs_named(&self, name: &str) -> Vec<JobView> {
        let jobs = self
            .call(ListJobs { limit: usize::MAX, notifications: true, ..ListJobs::default() })
            .await;
        jobs.into_iter().rev().filter(|job| job.name == name).collect()
    }

    fn heard(&self, event: &str) -> usize {
        self.network.notified.borrow().iter().filter(|heard| heard["event"] == event).count()
    }
}

#[test]
fn a_year_of_runs_fires_once_a_night_through_clock_changes_restarts_and_failovers() {
    with_manager("keep_jobs = '999d'", 7, async |rota| {
        rota.add_node("n", 2).await;
        let mut pipeline = chain(&[(1, 1)]);
        pipeline.jobs[0].job.spec.notify = None;
        // Half past two is skipped on one night, and comes twice on another.
        rota.add_schedule(nightly("30 2 * * *"), pipeline).await;
        for night in 0..365 {
            let due = rota.schedule().await.next_run;
            rota.skip_to(due.before(Duration::from_secs(12)));
            if night % 7 == 0 {
                // The manager dies at some write of this run's.
                rota.disk.faults().writes_until_death = Some(night / 7 % 5);
            }
            sleep(Duration::from_secs(12)).await;
            match night % 14 {
                0 => rota.restart().await,
                7 => rota.fail_over(Duration::from_secs(2)).await,
                _ => {}
            }
            sleep(Duration::from_secs(5)).await;
            rota.skip_to(due + HOUR);
            sleep(Duration::from_secs(11)).await;
        }
        let runs = rota.jobs_named("0").await;
        let zone = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
        let dates: Vec<_> =
            runs.iter().map(|job| zone.to_datetime(job.submitted_at.into()).date()).collect();
        assert_eq!(dates.len(), 365);
        assert!(dates.windows(2).all(|pair| pair[0].tomorrow().unwrap() == pair[1]));
        assert!(runs.iter().all(|job| job.state == State::Succeeded
            && job.reservation.is_some()
            && job.finished_at < job.deadline));
        assert_eq!(rota.call(ListReservations { limit: 9, ..Default::default() }).await.len(), 1);
    });
}

#[test]
fn a_node_lost_at_two_is_replanned_or_reported_at_once() {
    // What runs at two, and what comes next, may or may not fit on the node that is left.
    for (steps, event) in [
        (&[(4, 4000)][..], "reservation-moved"),
        (&[(4, 16_000)], "reservation-dropped"),
        (&[(1, 9000), (4, 6000)], "deadline-at-risk"),
    ] {
        with_manager("", 0, async |rota| {
            let nodes = [rota.add_node("a", 2).await, rota.add_node("b", 2).await];
            let due = rota.add_schedule(nightly("0 1 * * *"), chain(steps)).await.next_run;
            rota.skip_to(due.before(Duration::from_secs(20)));
            sleep(HOUR).await;
            assert!(rota.network.notified.borrow().is_empty());
            let emptier = nodes.iter().min_by_key(|node| node.held()).unwrap();
            emptier.cut_off(24 * HOUR);
            // It takes up to 42 seconds for a node to count as lost.
            sleep(Duration::from_secs(45)).await;
            let is_about_booking = |heard: &serde_json::Value| {
                heard["event"] == event && heard["reservation"]["id"] == 1
            };
            assert!(
                rota.network.notified.borrow().iter().any(is_about_booking),
                "{steps:?}: {:?}",
                rota.network.notified
            );
        });
    }
}

#[test]
fn the_user_chooses_what_becomes_of_a_missed_run() {
    for (missed, last) in [(Missed::Run, RunOutcome::Submitted), (Missed::Skip, RunOutcome::Missed)]
    {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 2).await;
            let due = rota
                .add_schedule(Timetable { missed, ..nightly("0 1 * * *") }, chain(&[(1, 1)]))
                .await
                .next_run;
            rota.skip_to(due + 73 * HOUR);
            rota.restart().await;
            sleep(Duration::from_secs(30)).await;
            let schedule = rota.schedule().await;
            assert_eq!(
                Vec::from_iter(schedule.runs.iter().map(|run| run.outcome)),
                [RunOutcome::Missed, last]
            );
            assert_eq!(
                (schedule.next_run, schedule.reservation.is_some()),
                (due + 96 * HOUR, true)
            );
            assert_eq!(rota.heard("run-skipped") + rota.heard("job-succeeded"), 2);
        });
    }
}

#[test]
fn the_user_chooses_what_becomes_of_an_overlapping_run() {
    for (overlap, submitted, running) in
        [(Overlap::Skip, 1, 1), (Overlap::Wait, 3, 1), (Overlap::Allow, 3, 3)]
    {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 4).await;
            let timetable = Timetable { overlap, by: None, ..nightly("* * * * *") };
            let ScheduleView { id, next_run, .. } =
                rota.add_schedule(timetable, chain(&[(1, 1000)])).await;
            sleep(next_run.since(rota.now()) + Duration::from_secs(130)).await;
            assert!(
                rota.call_as("ann", ChangeSchedule { id, change: ScheduleChange::Remove })
                    .await
                    .is_err()
            );
            rota.call(ChangeSchedule { id, change: ScheduleChange::Pause }).await;
            sleep(Duration::from_secs(200)).await;
            let jobs = rota.jobs_named("0").await;
            assert_eq!(
                (jobs.len(), jobs.iter().filter(|job| job.state == State::Running).count()),
                (submitted, running)
            );
        });
    }
}

#[test]
fn a_pipeline_is_stored_whole_and_its_ends_are_reported_whenever_the_manager_dies() {
    for writes in 0..14 {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 2).await;
            let deadline = Some(rota.now() + HOUR);
            let call = SubmitPipeline {
                pipeline: chain(&[(2, 5), (1, 5), (2, 5)]),
                deadline,
                key: Some("k".to_owned()),
                nonce: None,
            };
            rota.disk.faults().writes_until_death = Some(writes);
            _ = tokio::time::timeout(Duration::from_secs(1), rota.call_as(ADMIN, call.clone()))
                .await;
            sleep(Duration::from_secs(20)).await;
            rota.restart().await;
            assert_eq!(rota.jobs_named("0").await.len(), rota.jobs_named("2").await.len());

            sleep(Duration::from_secs(1)).await;
            assert_eq!(rota.call(call).await[2], ("2".to_owned(), JobId(3)));
            sleep(Duration::from_secs(60)).await;
            rota.restart().await;
            sleep(Duration::from_secs(5)).await;
            assert_eq!(rota.heard("job-succeeded"), 3, "after {writes} writes");
            assert_eq!(rota.job(JobId(3)).await.notifications[0].state, State::Succeeded);
            assert!(
                rota.call(ListReservations { limit: 9, ..Default::default() }).await.is_empty()
            );
        });
    }
}

#[test]
fn a_schedule_that_cannot_be_stored_leaves_no_reservation() {
    for writes in 0..4 {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 2).await;
            let timetable = nightly("0 1 * * *");
            let add = AddSchedule { timetable, pipeline: chain(&[(1, 1)]), nonce: None };
            rota.disk.faults().writes_until_death = Some(writes);
            let added = tokio::time::timeout(HOUR, rota.call_as(ADMIN, add)).await.unwrap();
            sleep(Duration::from_secs(1)).await;
            rota.disk.faults().writes_until_death = None;
            sleep(Duration::from_secs(1)).await;

            let booked = rota.call(ListReservations { limit: 9, ..Default::default() }).await;
            assert_eq!(booked.len(), usize::from(added.is_ok()), "after {writes} writes");
        });
    }
}

#[test]
fn a_singleton_in_a_pipeline_waits_for_its_namesakes() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        let namesake = JobSpec { name: "1".to_owned(), ..JobSpec::default() };
        let namesake = rota.submit("100", namesake).await;
        let mut pipeline = chain(&[(1, 1), (1, 1)]);
        pipeline.jobs[1].job.spec.conditions_mut().singleton = true;
        let call = SubmitPipeline { pipeline, deadline: None, key: None, nonce: None };
        let jobs = rota.call(call).await;

        let namesake_ended_at = rota.ended(namesake).await.finished_at;
        assert!(rota.ended(jobs[0].1).await.finished_at < namesake_ended_at);
        assert!(rota.ended(jobs[1].1).await.started_at >= namesake_ended_at);
    });
}

#[test]
fn a_notification_runs_on_a_full_cluster() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        rota.running(rota.submit("100000", array(50)).await, 2).await;
        let mut wide = JobSpec { notify: Some("0".to_owned()), ..JobSpec::default() };
        wide.shape.resources.amount.cpu_milli = 2000;
        rota.submit("1", wide.clone()).await;
        let job = rota.submit("1", wide).await;
        rota.call(cancel(job)).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(rota.heard("job-cancelled"), 1);
    });
}

#[test]
fn a_dry_run_refuses_a_pipeline_of_more_jobs_than_may_wait() {
    with_manager("pools.default.max_waiting_per_user = 2", 0, async |rota| {
        rota.add_node("n", 2).await;
        let too_long = PreviewPipeline { pipeline: chain(&[(1, 1); 3]), deadline: None };
        let refusal = rota.call_as("ann", too_long).await.unwrap_err();
        assert!(refusal.message.contains("max_waiting_per_user"), "{refusal}");
        let fitting = PreviewPipeline { pipeline: chain(&[(1, 1); 2]), deadline: None };
        assert_eq!(rota.call_as("ann", fitting).await.unwrap().len(), 2);
    });
}
