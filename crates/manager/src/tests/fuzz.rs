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

use super::harness::{ADMIN, array, command, submission, with_manager};
use crate::calls::route;
use crate::request::manager_stopping;

const USER: &str = "ann";
/// Just past the longest that any call may poll.
const LONGEST_WAIT: Duration = Duration::from_secs(61);
const ADMINS_ONLY: [&str; 3] = ["Invite", "ChangeNode", "SetSafeMode"];
const OWNERS_ONLY: [&str; 5] = ["Control", "Retry", "Tunnel", "StartStep", "WaitForStep"];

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
        sample(calls::StartStep { job, task: 1, member: 0, step: 1, command: command("1") }),
        sample(calls::WaitForStep { job, task: 1, step: 1, timeout: second }),
        sample(calls::SetSafeMode { on: false }),
        sample(calls::Tunnel { job, task: 1, ..Default::default() }),
        sample(calls::ChangeNode {
            node: "n".into(),
            change: calls::NodeChange::Limit([("map".into(), 1)].into()),
        }),
    ]
}

/// Collects the numbers, texts and flags of a call.
fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                leaves(field, found);
            }
        }
        Value::Array(items) => {
            for item in items {
                leaves(item, found);
            }
        }
        Value::Null => {}
        leaf => found.push(leaf),
    }
}

/// Now and then empties a list, or repeats its items.
fn resize_lists(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                resize_lists(field, rng);
            }
        }
        Value::Array(items) if rng.u8(..20) == 0 => {
            let length = rng.choice([0, 2, 300]).unwrap();
            *items = items.iter().cycle().take(length).cloned().collect();
        }
        Value::Array(items) => {
            for item in items {
                resize_lists(item, rng);
            }
        }
        _ => {}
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
    let texts = ["", "\0", "é.", "0-99999999", "4294967295", "+999999d", "9999-12-30T00:00:00Z"];
    let mut found = Vec::new();
    leaves(call, &mut found);
    rng.shuffle(&mut found);
    for leaf in found.into_iter().take(rng.usize(..4)) {
        *leaf = match leaf {
            Value::Bool(flag) => json!(!*flag),
            Value::String(_) if rng.bool() => json!(rng.choice(texts)),
            _ => rng.choice(&numbers).unwrap().clone(),
        };
    }
    resize_lists(call, rng);
}

#[test]
fn no_call_ends_the_manager_or_does_what_its_caller_may_not() {
    let scale = std::env::var("ROTA_FUZZ").map_or(1, |scale| scale.parse().unwrap());
    let mut answered = 0;
    for seed in 0..100 * scale {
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
                let reply = route(&manager, &caller, name, Document::new(&call).0);
                let Ok(reply) = timeout(LONGEST_WAIT, reply).await else {
                    panic!("seed {seed}: no answer to {name} {call}")
                };
                let names_anothers_job = owner == ADMIN && call["job"] == 1;
                let is_forbidden = !caller.is_admin()
                    && (ADMINS_ONLY.contains(&name)
                        || (names_anothers_job && OWNERS_ONLY.contains(&name)));
                assert!(!(is_forbidden && reply.is_ok()), "seed {seed}: a user may {name} {call}");
                assert_ne!(reply, Err(manager_stopping()), "seed {seed}: {name} {call}");
                answered += u32::from(reply.is_ok());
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
            let manager = rota.manager();
            let attach = Attach { start: Some(Default::default()), ..Attach::default() };
            let (link, _pushes) =
                manager.frameworks().attach(&manager.caller(USER.into()), attach).await.unwrap();
            let mut rng = Rng::with_seed(seed);
            for _ in 0..60 {
                link.deliver(wild_message(&mut rng));
                sleep(Duration::from_millis(100)).await;
            }
            assert_eq!(rota.job(JobId(1)).await.state, State::Running);
        });
    }
}

fn wild_message(rng: &mut Rng) -> FromFramework {
    let id = rng.choice([0, 1, 2, 3, 4, 1 << 40, u64::MAX]).unwrap();
    let mut index = || rng.choice([0, 0, 0, 0, 1, 2, u32::MAX]).unwrap();
    let ask = Ask { id, shape: index(), preferred: index(), places: [index()][..].into() };
    let step = index();
    match index() {
        0 => {
            let mut shape = JobSpec::default().shape;
            shape.resources.named.insert("map".into(), 1);
            shape.time_limit = Some(Duration::from_secs(2));
            let mut shapes = json!([shape]);
            mutate(&mut shapes, rng);
            let shapes = Document::from_bytes(Document::new(&shapes).0);
            FromFramework::Ask { shapes, places: vec!["n".into(), "".into()], asks: vec![ask] }
        }
        1 => FromFramework::Release(vec![id, id]),
        _ => {
            let mut wild = json!(command("1"));
            mutate(&mut wild, rng);
            FromFramework::Launch {
                ask: id,
                step,
                command: Document::from_bytes(Document::new(&wild).0),
            }
        }
    }
}
