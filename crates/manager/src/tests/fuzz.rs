//! Calls whose values are as wild as their types allow. A panic in the manager would end the process,
//! and what it had stored might end every later one, so each seed also restarts it.
//! `ROTA_FUZZ=10` tries ten times as many.

use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::{Ask, Gang};
use rota_model::job::{JobSpec, Warning};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::reservation::{ReservationRequest, Stage};
use rota_model::schedule::Timetable;
use rota_model::units::Milli;
use rota_model::view::State;
use rota_model::{Amount, JobId, ReservationId, ScheduleId, Timestamp};
use rota_protocol::Document;
use rota_protocol::calls::{self, Call};
use rota_protocol::session::{Attach, FromFramework};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::harness::{ADMIN, array, submission, with_manager};
use crate::FrameworkLink;

fn samples(now: Timestamp) -> Vec<(&'static str, Value)> {
    fn sample<C: Call>(call: C) -> (&'static str, Value) {
        (
            C::NAME,
            Document::from_bytes(Document::new(&call).0).read().unwrap_or_else(|_| json!(call)),
        )
    }
    let (job, second, deadline) =
        (JobId(1), Duration::from_secs(1), now + Duration::from_secs(900));
    let warning = Some(Warning { signal: 10, before: second, to_steps: false });
    let mut spec = JobSpec {
        name: "a".into(),
        max_fails: Some(2),
        retry_mem: Some(Milli(2000)),
        warning,
        ..array(3)
    };
    (spec.shape.time_limit, spec.shape.resources.amount.memory_mib) = (Some(9 * second), 100);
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
        sample(calls::ListTasks { job, from: 1, limit: 9, states: vec![State::Pending] }),
        sample(calls::ListJobs { before: Some(job), limit: 9, ..Default::default() }),
        sample(calls::Why { job }),
        sample(calls::WaitForJob { job, timeout: second }),
        sample(calls::Events { after: Some(Default::default()), job: Some(job), timeout: second }),
        sample(calls::Usage { from: now, to: deadline }),
        sample(calls::Invite { uses: 1, expires: second, ..Default::default() }),
        sample(calls::Tunnel { job, task: 1, ..Default::default() }),
        sample(calls::ChangeNode {
            node: "n".into(),
            change: calls::NodeChange::Limit([("map".into(), 1)].into()),
        }),
    ]
}

fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        // A scripted node takes a command's words for its script.
        Value::Object(fields) => {
            fields.iter_mut().filter(|it| it.0 != "command").for_each(|it| leaves(it.1, found))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
        Value::Null => {}
        leaf => found.push(leaf),
    }
}

fn mutate(call: &mut Value, rng: &mut Rng) {
    let numbers = [
        json!(0),
        json!(1),
        json!(-1),
        json!(99_999),
        json!(u32::MAX),
        json!(1_u64 << 53),
        json!(i64::MAX),
        json!(i64::MIN),
        json!(u64::MAX),
    ];
    let texts = ["", "\0", "é.", "0-99999999", "4294967295", "+999999d", "9999-12-30T00:00:00Z"]
        .map(|it| json!(it));
    let mut found = Vec::new();
    leaves(call, &mut found);
    rng.shuffle(&mut found);
    for leaf in found.into_iter().take(rng.usize(..4)) {
        *leaf = match leaf {
            Value::Bool(flag) => json!(!*flag),
            Value::String(_) if rng.bool() => rng.choice(&texts).unwrap().clone(),
            _ => rng.choice(&numbers).unwrap().clone(),
        };
    }
}

#[test]
fn no_call_ends_the_manager() {
    let scale = std::env::var("ROTA_FUZZ").map_or(1, |scale| scale.parse().unwrap());
    let mut answered = 0;
    for seed in 0..100 * scale {
        with_manager("", seed, async |rota| {
            rota.add_node("n", 2).await;
            rota.add_node("m", 2).await;
            let (mut rng, samples) = (Rng::with_seed(seed), samples(rota.cluster().clock.wall()));
            for _ in 0..40 {
                let (name, mut call) = rng.choice(&samples).unwrap().clone();
                mutate(&mut call, &mut rng);
                let cluster = rota.cluster();
                let (caller, body) = (cluster.caller(ADMIN.into()), Document::new(&call).0);
                let reply = timeout(
                    Duration::from_secs(61),
                    crate::service::route(&cluster, &caller, name, body),
                )
                .await;
                answered += u32::from(
                    reply
                        .unwrap_or_else(|_| panic!("seed {seed}: no answer to {name} {call}"))
                        .is_ok(),
                );
                sleep(Duration::from_millis(200)).await;
            }
            rota.restart().await;
            sleep(Duration::from_secs(5)).await;
            rota.call(calls::ListJobs { limit: 99, ..Default::default() }).await;
        });
    }
    assert!(answered > 1000, "the calls seldom got past the first checks");
}

#[test]
fn no_message_of_a_framework_ends_the_manager() {
    for seed in 0..100 {
        with_manager("[slots.by_cpus]\n1 = { map = 1 }", seed, async |rota| {
            rota.add_node("n", 2).await;
            let (cluster, mut rng) = (rota.cluster(), Rng::with_seed(seed));
            let attach = Attach { start: Some(Default::default()), ..Attach::default() };
            let (link, _pushes) =
                FrameworkLink::attach(&cluster, cluster.caller(ADMIN.into()), attach)
                    .await
                    .unwrap();
            let mut shape = JobSpec::default().shape;
            (shape.resources.named, shape.time_limit) =
                ([("map".into(), 1)].into(), Some(Duration::from_secs(9)));
            for _ in 0..60 {
                let (id, mut shapes) =
                    (*rng.choice(&[0, 1, 2, 3, 4, 1 << 40, u64::MAX]).unwrap(), json!([shape]));
                mutate(&mut shapes, &mut rng);
                let mut index = || *rng.choice(&[0, 0, 0, 0, 1, 2, u32::MAX]).unwrap();
                let asks = vec![Ask {
                    id,
                    shape: index(),
                    preferred: index(),
                    places: [index()][..].into(),
                }];
                link.deliver(match index() {
                    0 => FromFramework::Ask {
                        shapes: Document::from_bytes(Document::new(&shapes).0),
                        places: vec!["n".into(), "".into()],
                        asks,
                    },
                    1 => FromFramework::Release(vec![id, id]),
                    _ => FromFramework::Launch {
                        ask: id,
                        step: 0,
                        command: Document::new(&Default::default()),
                    },
                });
                sleep(Duration::from_millis(100)).await;
            }
            assert_eq!(rota.job(JobId(1)).await.state, State::Running);
        });
    }
}
