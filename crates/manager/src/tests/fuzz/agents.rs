//! The reports and messages of an agent that lies.

use std::time::Duration;

use fastrand::Rng;
use rota_model::job::JobSpec;
use rota_model::node::NodeSpec;
use rota_model::view::{NodeState, State};
use rota_model::{Amount, Resources, Timestamp};
use rota_protocol::Document;
use rota_protocol::agent::{
    Exit, FromAgent, Held, NodeScript, Order, Report, ScriptResult, Tag, ToAgent,
};
use tokio::time::sleep;
use uuid::Uuid;

use super::mutation::{wild, within_budget};
use super::scale;
use crate::tests::harness::{array, with_manager};

const PAUSE: Duration = Duration::from_millis(100);

#[test]
fn no_message_of_an_agent_ends_the_manager_or_touches_another_node() {
    let mut joins = 0;
    for seed in 0..100 * scale() {
        with_manager("", seed, async |rota| {
            rota.add_node("honest", 1).await;
            let safe = rota.submit("600", JobSpec::default()).await;
            rota.running(safe, 1).await;
            rota.submit("1", JobSpec { retries: 1, max_running: Some(4), ..array(30) }).await;

            let mut rng = Rng::with_seed(seed);
            // It knows of the honest node's process, and learns of its own.
            let mut tags = vec![rota.launches()[0].tag.clone()];
            for round in 0..6 {
                let what = format!("seed {seed}, round {round}");
                let report = wild_report(&tags, &mut rng);
                let manager = rota.manager();
                let bytes = Document::size_of(&report);
                let joining = manager.join_agent("liar".into(), report);
                let Ok((link, mut orders)) = within_budget(bytes, &what, joining).await else {
                    continue;
                };
                joins += 1;
                for _ in 0..10 {
                    let message = wild_message(&tags, &mut rng);
                    within_budget(Document::size_of(&message), &what, async {
                        link.deliver(message);
                        sleep(PAUSE).await;
                    })
                    .await;
                    while let Ok(order) = orders.try_recv() {
                        if let ToAgent::Order(Order::Launch(launch)) = order {
                            tags.push(launch.read().unwrap().tag);
                        }
                    }
                }
                // After a restart a manager believes the first node to report a process.
                if rng.u8(..4) == 0 {
                    rota.restart().await;
                    rota.running(safe, 1).await;
                }
            }
            assert_eq!(rota.ended(safe).await.state, State::Succeeded, "seed {seed}");
            let task = rota.tasks(safe).await.remove(0);
            assert_eq!((task.attempt, task.node.as_deref()), (1, Some("honest")), "seed {seed}");
            assert_eq!(rota.nodes().await[0].state, NodeState::Up, "seed {seed}");
        });
    }
    assert!(joins > 100, "the reports seldom got past the first checks");
}

fn exit(rng: &mut Rng) -> Exit {
    Exit {
        code: rng.choice([None, Some(0), Some(1)]).unwrap(),
        message: Some("why".to_owned()),
        node_at_fault: rng.u8(..8) == 0,
        started_at: Some(Timestamp(1)),
        finished_at: Some(Timestamp(2)),
        max_rss_mib: Some(1),
        cpu_s: Some(1.0),
        ..Exit::default()
    }
}

fn wild_report(tags: &[Tag], rng: &mut Rng) -> Report {
    let amount = Amount { cpu_milli: 2000, memory_mib: 100, gpu_milli: 1000 };
    let resources = Resources { amount, named: [("map".into(), 1)].into() };
    let labels = [("node".into(), "honest".into())].into();
    let spec = NodeSpec {
        name: "honest".into(),
        rack: Some("r".into()),
        resources,
        labels,
        ..NodeSpec::default()
    };
    let spec = wild(&spec, rng).read().unwrap_or(spec);
    let mut held = Vec::new();
    for _ in 0..rng.usize(..4) {
        let tag = rng.choice(tags).unwrap().clone();
        let exit = rng.bool().then(|| exit(rng));
        let process = Held { tag, started_at: Timestamp(1), running_for: PAUSE, exit };
        held.extend(wild(&process, rng).read());
    }
    let keeper = Uuid::from_u128(rng.u128(1..3));
    Report { spec, agent: Uuid::max(), keeper, held, ..Report::default() }
}

fn wild_message(tags: &[Tag], rng: &mut Rng) -> FromAgent {
    let process = rng.choice(tags).unwrap().process;
    match rng.u8(..8) {
        0 => FromAgent::Waiting(process, Some("long".repeat(rng.usize(..10_000)))),
        1 => FromAgent::Fetch(process, rng.u32(..)),
        2 => FromAgent::Answer(rng.u64(..3), Ok(Document::from_bytes("?".into()))),
        3 => {
            let script = rng.choice([NodeScript::HealthCheck, NodeScript::Epilog]).unwrap();
            let result =
                ScriptResult { script, failure: (rng.u8(..4) == 0).then(|| "ill".to_owned()) };
            FromAgent::Script(wild(&result, rng))
        }
        _ => FromAgent::Exited(process, wild(&exit(rng), rng)),
    }
}
