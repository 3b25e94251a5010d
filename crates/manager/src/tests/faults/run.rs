//! One run: steps that are faults or users' actions, and then calm, in which all must end.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use rota_protocol::calls::{ChangeNode, NodeChange};
use tokio::time::sleep;

use super::users::Users;
use crate::tests::harness::Harness;
use crate::tests::scripted_node::ScriptedNode;

const STEPS: u32 = 40;
const HOUR_MS: i64 = 3_600_000;

pub(super) struct Run {
    harness: Rc<Harness>,
    nodes: Vec<Rc<ScriptedNode>>,
    users: Users,
    rng: Rng,
    /// Whether nodes and keepers may be lost, and work preempted. If not, each task runs just once.
    is_destructive: bool,
}

impl Run {
    pub(super) async fn new(harness: Rc<Harness>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut nodes = Vec::new();
        for number in 0..rng.u8(1..=4) {
            nodes.push(harness.add_node(&format!("n{number}"), rng.u64(3..=5)).await);
        }
        harness.network.latency_ms.set(rng.choice([0, 5, 300]).unwrap());
        let is_destructive = rng.bool();
        let users = Users::new(harness.clone(), rng.fork(), is_destructive);
        Self { harness, nodes, users, rng, is_destructive }
    }

    pub(super) async fn run(mut self) {
        for _ in 0..STEPS {
            if self.rng.u8(..5) < 2 {
                self.inject_fault().await;
            } else {
                self.users.act().await;
            }
            // A few rounds of the event loop, or a while: the next fault may come at any point.
            for _ in 0..self.rng.u8(..8) {
                tokio::task::yield_now().await;
            }
            if self.rng.bool() {
                self.pause(1500).await;
            }
        }
        self.users.finish().await;

        // Nothing is left held, by a keeper or by the scheduler.
        let is_clear = async || {
            let views = self.harness.nodes().await;
            self.nodes.iter().all(|node| node.held() == 0)
                && views.iter().all(|view| view.used.cpus.0 == 0)
        };
        self.harness.until(is_clear).await;
    }

    async fn inject_fault(&mut self) {
        let harness = self.harness.clone();
        let node = self.rng.choice(&self.nodes).unwrap().clone();
        match self.rng.u8(..9) {
            0 => harness.restart().await,
            1 => {
                // The manager dies in the middle of some write soon.
                harness.disk.faults().writes_until_death = Some(self.rng.u32(..4));
                self.users.act_under_a_fault().await;
                self.pause(1500).await;
                harness.restart().await;
            }
            2 => {
                harness.disk.faults().is_full = true;
                self.users.act_under_a_fault().await;
                self.pause(1500).await;
                harness.disk.faults().is_full = false;
            }
            3 => harness.fail_over(Duration::from_millis(self.rng.u64(..4000))).await,
            4 => {
                harness.wall_jump_ms.fetch_add(self.rng.i64(-HOUR_MS..HOUR_MS), Ordering::Relaxed);
            }
            // Commands are read to launch them.
            5 => harness.disk.faults().failing_reads = (self.rng.u32(1..4), b"c/"),
            6 if self.is_destructive => node.cut_off(Duration::from_secs(self.rng.u64(5..30))),
            7 if self.is_destructive => node.lose_keeper(),
            8 if self.is_destructive => {
                let change = |change| ChangeNode { node: node.spec.name.clone(), change };
                harness
                    .call_and_leave(change(NodeChange::Ban { reason: None }), self.rng.u8(..12))
                    .await;
                self.pause(3000).await;
                harness.call(change(NodeChange::Resume)).await;
            }
            _ => {
                node.cut_off(Duration::from_millis(self.rng.u64(..2000)));
                self.pause(1000).await;
            }
        }
    }

    async fn pause(&mut self, longest_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(..longest_ms))).await;
    }
}
