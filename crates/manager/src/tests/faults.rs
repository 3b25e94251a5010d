//! The fault simulation. One seed picks the cluster, the work, the faults and the delays.
//! `ROTA_FAULT_SEEDS=7..8` runs one seed again; a wider range runs more.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use rota_model::JobId;
use rota_model::ask::Gang;
use rota_model::job::JobSpec;
use rota_model::units::Milli;
use rota_model::view::{Reason, State};
use rota_protocol::calls::{Action, Control};
use tokio::time::{sleep, timeout};

use super::harness::{ADMIN, Harness, array, submission, with_manager};
use super::scripted_node::{Launches, ScriptedNode};

const CONFIG: &str = "node_timeout = '10s'\n[pools.a]\npreempt_after = '1s'\n[pools.b]";

#[test]
fn promises_hold_through_any_faults() {
    let seeds = std::env::var("ROTA_FAULT_SEEDS").unwrap_or("0..500".to_owned());
    let (first, end) = seeds.split_once("..").expect("ROTA_FAULT_SEEDS is a range such as 0..500");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| simulate(seed));
        assert!(outcome.is_ok(), "run it again with ROTA_FAULT_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
}

struct Run {
    harness: Rc<Harness>,
    nodes: Vec<Rc<ScriptedNode>>,
    rng: Rng,
    /// Whether nodes and keepers may be lost, and work preempted. If not, each task runs just once.
    destructive: bool,
    acknowledged: BTreeMap<JobId, JobSpec>,
    cancelled: BTreeSet<JobId>,
    /// Each task that was seen to have ended, and how many launches there had been by then.
    seen_ended: BTreeMap<(JobId, u32), (State, usize)>,
}

fn simulate(seed: u64) -> Launches {
    let mut launches = Vec::new();
    with_manager(CONFIG, seed, async |harness| {
        let mut rng = Rng::with_seed(seed);
        let mut nodes = Vec::new();
        for number in 0..rng.u8(1..=4) {
            nodes.push(harness.add_node(&format!("n{number}"), rng.u64(3..=5)).await);
        }
        harness.latency_ms.set(rng.choice([0, 5, 300]).unwrap());
        let (acknowledged, cancelled, seen_ended) = Default::default();
        let mut run = Run {
            harness,
            nodes,
            destructive: rng.bool(),
            rng,
            acknowledged,
            cancelled,
            seen_ended,
        };
        for _ in 0..30 {
            run.step().await;
        }
        run.check_the_end().await;
        launches = run.harness.launches.take();
    });
    launches
}

impl Run {
    async fn step(&mut self) {
        let (harness, node) = (self.harness.clone(), self.rng.choice(&self.nodes).unwrap().clone());
        match self.rng.u8(..13) {
            0..4 => self.submit().await,
            4 => harness.restart().await,
            5 => {
                // The manager dies in the middle of some write soon.
                harness.disk.faults.lock().unwrap().writes_until_death = Some(self.rng.u32(..4));
                self.submit().await;
                sleep(Duration::from_millis(self.rng.u64(..1500))).await;
                harness.restart().await;
            }
            6 => {
                harness.disk.faults.lock().unwrap().full = true;
                self.submit().await;
                sleep(Duration::from_millis(self.rng.u64(..1500))).await;
                harness.disk.faults.lock().unwrap().full = false;
            }
            7 if self.destructive => node.cut_off(Duration::from_secs(self.rng.u64(5..30))),
            8 if self.destructive => node.lose_keeper(),
            7 | 8 => {
                node.cut_off(Duration::from_millis(self.rng.u64(..2000)));
                sleep(Duration::from_millis(self.rng.u64(..1000))).await;
            }
            9 => {
                _ = harness
                    .wall_jump_ms
                    .fetch_add(self.rng.i64(-3_600_000..3_600_000), Ordering::Relaxed)
            }
            10 if !self.acknowledged.is_empty() => {
                let job = *self.rng.choice(self.acknowledged.keys()).unwrap();
                self.cancelled.insert(job);
                _ = timeout(
                    Duration::from_secs(1),
                    harness.call_as(ADMIN, Control { job, task: None, action: Action::Cancel }),
                )
                .await;
            }
            11 => harness.fail_over(Duration::from_millis(self.rng.u64(..4000))).await,
            _ => self.observe().await,
        }
        // A few turns of the event loop, or a while: the next fault may come at any step.
        for _ in 0..self.rng.u8(..8) {
            tokio::task::yield_now().await;
        }
        if self.rng.bool() {
            sleep(Duration::from_millis(self.rng.u64(..1500))).await;
        }
    }

    async fn submit(&mut self) {
        let rng = &mut self.rng;
        let mut spec = array(rng.u32(1..12));
        spec.pool = Some(if self.destructive && rng.bool() { "a" } else { "b" }.into());
        spec.max_running = (rng.u8(..4) == 0).then_some(2);
        spec.after_any = rng
            .choice(self.acknowledged.keys().copied())
            .filter(|_| rng.u8(..5) == 0)
            .into_iter()
            .collect();
        let mut script = format!("{}", rng.f64() * 2.0);
        match rng.u8(..6) {
            0 => spec.no_requeue = true,
            3 => {
                spec.shape.resources.amount.memory_mib = 300;
                (spec.retry_mem, spec.retries, script) = (Some(Milli(2500)), 1, script + " 137 0");
            }
            1 => (spec.retries, script) = (1, script + " 1 0"),
            2 => (spec.array, spec.gang) = (None, Some(Gang { size: 3, per_node: None })),
            _ => {}
        }
        if let Ok(Ok(id)) = timeout(
            Duration::from_secs(1),
            self.harness.call_as(ADMIN, submission(&script, spec.clone())),
        )
        .await
        {
            assert!(
                self.acknowledged.insert(id, spec).is_none(),
                "job id {id} was given out twice"
            );
        }
    }

    /// No acknowledged job is missing, and no result ever changes.
    async fn observe(&mut self) {
        for &job in self.acknowledged.keys() {
            for task in self.harness.tasks(job).await {
                let launches = self.harness.launches.borrow().len();
                let seen = task.state.is_finished().then(|| {
                    *self.seen_ended.entry((job, task.index)).or_insert((task.state, launches))
                });
                assert_eq!(
                    seen,
                    self.seen_ended.get(&(job, task.index)).copied(),
                    "task {job}.{} came back",
                    task.index
                );
                assert!(
                    seen.is_none_or(|(state, _)| state == task.state),
                    "the result of task {job}.{} changed",
                    task.index
                );
            }
        }
    }

    async fn check_the_end(&mut self) {
        for &job in self.acknowledged.keys() {
            self.harness.ended(job).await;
        }
        self.observe().await;
        for (&job, spec) in &self.acknowledged {
            let (view, tasks) = (self.harness.job(job).await, self.harness.tasks(job).await);
            let count = |state| tasks.iter().filter(|task| task.state == state).count() as u64;
            assert_eq!(
                (view.tasks.succeeded, view.tasks.failed),
                (count(State::Succeeded), count(State::Failed)),
                "job {job}"
            );
            let interrupted = matches!(view.reason, Some(Reason::NodeLost | Reason::Preempted))
                && spec.no_requeue
                && self.destructive;
            assert!(
                view.state == State::Succeeded || interrupted || self.cancelled.contains(&job),
                "{view:?}"
            );

            let launches = self.harness.launches.borrow();
            for task in tasks {
                let own = launches
                    .iter()
                    .enumerate()
                    .filter(|(_, (_, tag))| (tag.job, tag.index) == (job, task.index));
                let (places, attempts): (Vec<_>, Vec<_>) =
                    own.map(|(at, (_, tag))| (at, tag.attempt)).unzip();
                let (name, ended_by) = (
                    format!("task {job}.{}: {attempts:?}", task.index),
                    self.seen_ended[&(job, task.index)].1,
                );
                assert!(attempts.is_sorted_by(|a, b| a < b), "an attempt ran twice in {name}");
                assert!(
                    !spec.no_requeue || attempts.len() <= 1,
                    "a --no-requeue task started twice in {name}"
                );
                if task.state == State::Succeeded {
                    assert!(
                        attempts.last() == Some(&task.attempt)
                            && places.iter().all(|&at| at < ended_by),
                        "{name}"
                    );
                    assert!(
                        self.destructive
                            || spec.gang.is_some()
                            || attempts.len() as u32 == 1 + spec.retries,
                        "{name}"
                    );
                }
            }
        }
        // Nothing is left held, by a keeper or in the ledger.
        let is_clear = async || {
            self.nodes.iter().all(|it| it.held() == 0)
                && self.harness.nodes().await.iter().all(|it| it.used.cpus.0 == 0)
        };
        self.harness.until(is_clear).await;
    }
}
