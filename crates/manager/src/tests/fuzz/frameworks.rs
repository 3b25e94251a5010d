//! The messages of an ordinary user's framework.

use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::Ask;
use rota_model::job::JobSpec;
use rota_model::view::State;
use rota_model::{JobId, Name};
use rota_protocol::Document;
use rota_protocol::session::{Attach, FromFramework};
use tokio::time::sleep;

use super::mutation::{wild, within_budget};
use super::scale;
use crate::tests::harness::{command, with_manager};

const CONFIG: &str = "slots.by_cpus.1 = { map = 1 }\nusers.ann.max = { cpus = 2 }";

#[test]
fn no_message_of_a_framework_ends_the_manager_or_takes_what_is_anothers() {
    let mut launches = 0;
    for seed in 0..100 * scale() {
        with_manager(CONFIG, seed, async |rota| {
            rota.add_node("n", 4).await;
            let anothers = rota.submit("1000", JobSpec::default()).await;
            rota.running(anothers, 1).await;
            let manager = rota.manager();
            let attach = Attach { start: Some(Default::default()), ..Attach::default() };
            let (link, _pushes) =
                manager.frameworks().attach(&manager.caller("ann".into()), attach).await.unwrap();
            let mut rng = Rng::with_seed(seed);
            for round in 0..60 {
                let message = wild_message(&mut rng);
                let what = format!("seed {seed}, round {round}");
                within_budget(Document::size_of(&message), &what, async {
                    link.deliver(message);
                    sleep(Duration::from_millis(100)).await;
                })
                .await;
                let used = rota.nodes().await[0].used.cpus.0;
                assert!(used <= 3000, "{what}: the framework has more than its user may");
            }
            assert_eq!(rota.job(JobId(anothers.0 + 1)).await.state, State::Running);
            rota.restart().await;
            rota.running(anothers, 1).await;
            assert_eq!(rota.tasks(anothers).await[0].attempt, 1);
            launches += rota.launches().len() - 1;
        });
    }
    assert!(launches > 50, "the frameworks got to launch only {launches} commands");
}

fn wild_message(rng: &mut Rng) -> FromFramework {
    let length = rng.choice([0, 1, 1, 1, 1, 3, 300]).unwrap();
    match rng.u8(..6) {
        0..2 => {
            let mut shape = JobSpec::default().shape;
            shape.resources.named.insert("map".into(), 1);
            shape.time_limit = Some(Duration::from_secs(2));
            let places: Vec<Name> = vec!["n".into(), "".into()];
            let asks = (0..length).map(|_| wild_ask(rng)).collect();
            FromFramework::Ask { shapes: wild(&vec![shape], rng), places, asks }
        }
        2 => FromFramework::Release((0..length).map(|_| wild_id(rng)).collect()),
        _ => FromFramework::Launch {
            ask: wild_id(rng),
            step: wild_index(rng),
            command: wild(&command("1"), rng),
        },
    }
}

/// One ask that is unsound has its whole batch refused, so most are sound.
fn wild_ask(rng: &mut Rng) -> Ask {
    if rng.u8(..4) > 0 {
        return Ask { id: wild_id(rng), shape: 0, preferred: 0, places: Default::default() };
    }
    let places = (0..rng.choice([0, 1, 1, 20]).unwrap()).map(|_| wild_index(rng)).collect();
    Ask { id: wild_id(rng), shape: wild_index(rng), preferred: wild_index(rng), places }
}

fn wild_id(rng: &mut Rng) -> u64 {
    rng.choice([0, 1, 2, 3, 4, 1 << 40, u64::MAX]).unwrap()
}

fn wild_index(rng: &mut Rng) -> u32 {
    if rng.u8(..4) > 0 { 0 } else { rng.choice([1, 2, u32::MAX]).unwrap() }
}
