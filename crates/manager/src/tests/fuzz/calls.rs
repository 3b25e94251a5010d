//! The calls of an admin and of an ordinary user.

use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::Gang;
use rota_model::job::{JobChange, JobSpec, Warning};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::reservation::{ReservationRequest, Stage};
use rota_model::schedule::Timetable;
use rota_model::units::Milli;
use rota_model::view::State;
use rota_model::{Amount, JobId, ReservationId, ScheduleId, Timestamp};
use rota_protocol::Document;
use rota_protocol::calls::{self, Call};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::mutation::{mutate, within_budget};
use super::scale;
use crate::calls::route;
use crate::request::manager_stopping;
use crate::tests::harness::{ADMIN, array, command, submission, with_manager};

const USER: &str = "ann";
/// Just past the longest that any call may poll.
const LONGEST_WAIT: Duration = Duration::from_secs(61);
const ADMINS_ONLY: [&str; 3] = ["Invite", "ChangeNode", "SetSafeMode"];
const OWNERS_ONLY: [&str; 9] = [
    "UpdateJob",
    "RetryTasks",
    "ListFailures",
    "ReportFault",
    "Control",
    "Retry",
    "Tunnel",
    "StartStep",
    "WaitForStep",
];

fn samples(now: Timestamp) -> Vec<(&'static str, Value)> {
    fn sample<C: Call>(call: C) -> (&'static str, Value) {
        (
            C::NAME,
            Document::from_bytes(Document::new(&call).0).read().unwrap_or_else(|_| json!(call)),
        )
    }
    let job = JobId(1);
    let second = Duration::from_secs(1);
    let deadline = now + Duration::from_secs(900);
    let warning = Some(Warning { signal: 10, before: second, to_steps: false });
    let mut spec = JobSpec {
        name: "a".into(),
        max_fails: Some(2),
        retry_mem: Some(Milli(2000)),
        warning,
        ..array(3)
    };
    spec.shape.time_limit = Some(9 * second);
    spec.shape.resources.amount.memory_mib = 100;
    let gang =
        JobSpec { array: None, gang: Some(Gang { size: 2, per_node: Some(1) }), ..spec.clone() };
    let step =
        PipelineJob { job: submission("1 137 0", spec.clone()).job, ..PipelineJob::default() };
    let pipeline = Pipeline { jobs: vec![step], ..Pipeline::default() };
    let stages =
        vec![Stage { container: Amount::cpus(1), count: 2, gang: 1, duration: 5 * second }; 2];
    let request = ReservationRequest { arrival: now, deadline, stages, ..Default::default() };
    let periodic = ReservationRequest { period: Some(3600 * second), ..request.clone() };
    let timetable = Timetable {
        cron: "* * * * *".into(),
        tz: "UTC".into(),
        by: Some("+1h".into()),
        ..Default::default()
    };
    let change = JobChange { begin: Some(now), max_running: Some(2), ..JobChange::all_of(&spec) };
    let preview = submission("1", JobSpec { deadline: Some(deadline), ..spec.clone() }).job;
    vec![
        sample(submission(
            "1 137 0",
            JobSpec { after_any: vec![job], max_running: Some(2), ..spec.clone() },
        )),
        sample(submission("1 1", JobSpec { deadline: Some(deadline), ..spec })),
        sample(submission("1", JobSpec { reservation: Some(ReservationId(1)), ..gang.clone() })),
        sample(submission("1", JobSpec { deadline: Some(deadline), leader_only: true, ..gang })),
        sample(calls::SubmitPipeline {
            pipeline: pipeline.clone(),
            deadline: Some(deadline),
            ..Default::default()
        }),
        sample(calls::AddSchedule { timetable, pipeline, nonce: None }),
        sample(calls::ChangeSchedule { id: ScheduleId(1), ..Default::default() }),
        sample(calls::Reserve { request: request.clone(), ..Default::default() }),
        sample(calls::Reserve { request: periodic, ..Default::default() }),
        sample(calls::Reserve { request, replaces: Some(ReservationId(1)), ..Default::default() }),
        sample(calls::ListReservations { after: Some(ReservationId(1)), limit: 9, all: true }),
        sample(calls::Control { job, task: Some(1), action: calls::Action::Signal(9) }),
        sample(calls::Control { job, task: Some(1), action: calls::Action::Cancel }),
        sample(calls::Retry { job, memory_mib: Some(9), time_limit: Some(second) }),
        sample(calls::ListTasks {
            job,
            from: 1,
            limit: 9,
            states: vec![State::Pending],
            measured: false,
        }),
        sample(calls::ListJobs { before: Some(job), limit: 9, ..Default::default() }),
        sample(calls::UpdateJob { job, change, dry_run: false }),
        sample(calls::RetryTasks {
            job,
            tasks: "1-2".parse().ok(),
            exit_code: Some(1),
            ..Default::default()
        }),
        sample(calls::ControlJobs {
            name: Some("[a-c]*".into()),
            action: calls::Action::Release,
            ..Default::default()
        }),
        sample(calls::DescribeJob { job }),
        sample(calls::GetJobGraph { job }),
        sample(calls::ListFailures { job }),
        sample(calls::PreviewJob { job: preview }),
        sample(calls::Why { job }),
        sample(calls::WaitForJob { job, timeout: second }),
        sample(calls::Events { after: Some(Default::default()), job: Some(job), timeout: second }),
        sample(calls::Usage { from: now, to: deadline, ..Default::default() }),
        sample(calls::UsageOverTime { edges: vec![now, deadline] }),
        sample(calls::Invite { uses: 1, expires: second, ..Default::default() }),
        sample(calls::StartStep { job, task: 1, member: 0, step: 1, command: command("1") }),
        sample(calls::WaitForStep { job, task: 1, step: 1, timeout: second }),
        sample(calls::ReportFault { session: job, node: "n".into(), cause: "slow".into() }),
        sample(calls::SetSafeMode { on: false }),
        sample(calls::Tunnel { job, task: 1, ..Default::default() }),
        sample(calls::ChangeNode {
            node: "n".into(),
            change: calls::NodeChange::Limit([("map".into(), 1)].into()),
        }),
    ]
}

#[test]
fn no_call_ends_the_manager_or_does_what_its_caller_may_not() {
    let mut answered = 0;
    for seed in 0..100 * scale() {
        with_manager("", seed, async |rota| {
            rota.add_node("n", 2).await;
            rota.add_node("m", 2).await;
            let mut rng = Rng::with_seed(seed);
            let samples = samples(rota.now());
            // The samples name job 1.
            let owner = rng.choice([ADMIN, USER]).unwrap();
            rota.call_as(owner, submission("3 1", array(3))).await.unwrap();
            for _ in 0..40 {
                let (name, mut call) = rng.choice(&samples).unwrap().clone();
                mutate(&mut call, &mut rng);
                let manager = rota.manager();
                let caller = manager.caller(rng.choice([ADMIN, USER]).unwrap().into());
                let body = Document::new(&call).0;
                let what = format!("seed {seed}: {name} {call}");
                let reply = within_budget(body.len(), &what, async {
                    let reply = timeout(LONGEST_WAIT, route(&manager, &caller, name, body)).await;
                    sleep(Duration::from_millis(200)).await;
                    reply.unwrap_or_else(|_| panic!("{what} got no answer"))
                })
                .await;
                let names_anothers_job = owner == ADMIN && call["job"] == 1;
                let is_forbidden = !caller.is_admin()
                    && (ADMINS_ONLY.contains(&name)
                        || (names_anothers_job && OWNERS_ONLY.contains(&name)));
                assert!(!(is_forbidden && reply.is_ok()), "seed {seed}: a user may {name} {call}");
                assert_ne!(reply, Err(manager_stopping()), "seed {seed}: {name} {call}");
                answered += u32::from(reply.is_ok());
            }
            rota.restart().await;
            sleep(Duration::from_secs(5)).await;
            rota.call(calls::ListJobs { limit: 99, ..Default::default() }).await;
        });
    }
    assert!(answered > 1000, "the calls seldom got past the first checks");
}
