//! A manager that can be crashed and started again on the same store, and the world around it.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::view::{JobView, NodeView, TaskView};
use rota_model::{JobId, TaskSet, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{
    Action, Control, GetJob, GetStatus, ListJobs, ListNodes, ListTasks, ManagerStatus, Submit,
};
use tokio::sync::{Notify, oneshot};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::faulty_disk::FaultyDisk;
use super::scripted_node::{Launched, Network, ScriptedNode};
use crate::request::manager_stopping;
use crate::{Clock, Disk, Manager, Serve, Setup};

pub(super) const ADMIN: &str = "admin";
/// What the wall clock shows as a test begins.
const BEGINNING: Timestamp = Timestamp(1_800_000_000_000);

thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });

pub(super) struct Harness {
    config: String,
    pub(super) disk: FaultyDisk,
    /// How far the wall clock has jumped.
    pub(super) wall_jump_ms: Arc<AtomicI64>,
    origin: Instant,
    /// Dropping the sender ends the manager's life.
    life: RefCell<Option<oneshot::Sender<()>>>,
    pub(super) network: Rc<Network>,
}

/// Runs a test against a manager with this configuration. Time passes only when all is idle.
pub(super) fn with_manager(config: &str, seed: u64, test: impl AsyncFnOnce(Rc<Harness>)) {
    // An actor's panic would otherwise end only that actor, and might go unnoticed.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    HAS_PANICKED.set(false);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let network = Network {
            manager: RefCell::default(),
            crashed: Notify::new(),
            latency_ms: Cell::new(0),
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            launches: RefCell::default(),
            notified: RefCell::default(),
        };
        let harness = Rc::new(Harness {
            config: config.to_owned(),
            disk: FaultyDisk::default(),
            wall_jump_ms: Arc::default(),
            origin: Instant::now(),
            life: RefCell::default(),
            network: Rc::new(network),
        });
        harness.start().await;
        test(harness).await;
    });
    assert!(!HAS_PANICKED.get(), "an actor panicked, with seed {seed}");
}

impl Harness {
    /// Starts a manager. It tries again until the store lets it begin an epoch.
    pub(super) async fn start(&self) {
        let disk = self.disk.begin_term();
        loop {
            let origin = self.origin;
            let jump_ms = self.wall_jump_ms.clone();
            let wall =
                move || Timestamp(BEGINNING.0 + jump_ms.load(Ordering::Relaxed)) + origin.elapsed();
            let setup = Setup {
                clock: Clock::with_wall(wall),
                config: self.config.parse().unwrap(),
                addresses: vec!["nowhere:1".to_owned()],
                has_standbys: true,
                checks_invariants: true,
                ..Setup::new(Disk::inline(disk.clone()), ADMIN.into())
            };
            let (life, death) = oneshot::channel::<()>();
            let (started, outcome) = oneshot::channel();
            // The actors live on a set of their own, so that dropping it stops them all at once.
            tokio::task::spawn_local(async move {
                let actors = LocalSet::new();
                actors.spawn_local(async { started.send(crate::start(setup).await).is_ok() });
                actors.run_until(death).await
            });
            if let Ok(manager) = outcome.await.unwrap() {
                self.life.replace(Some(life));
                self.network.manager.replace(Some(manager));
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub(super) async fn crash(&self) {
        self.life.take();
        self.network.manager.take();
        self.network.crashed.notify_waiters();
        sleep(Duration::from_millis(1)).await;
    }

    pub(super) async fn restart(&self) {
        self.crash().await;
        self.start().await;
    }

    /// Another manager takes the lead. The old one lives on for a while, with its nodes, unaware.
    pub(super) async fn fail_over(&self, unaware_for: Duration) {
        let old_life = self.life.take();
        let network = self.network.clone();
        self.start().await;
        tokio::task::spawn_local(async move {
            sleep(unaware_for).await;
            drop(old_life);
            network.crashed.notify_waiters();
        });
    }

    pub(super) fn manager(&self) -> Manager {
        self.network.manager.borrow().clone().expect("the manager is up")
    }

    pub(super) fn now(&self) -> Timestamp {
        self.manager().clock().wall()
    }

    /// Every process that has started on any node, in order.
    pub(super) fn launches(&self) -> Vec<Launched> {
        self.network.launches.borrow().clone()
    }

    pub(super) async fn call_as<C: Serve>(&self, user: &str, call: C) -> Result<C::Reply, Failure> {
        let manager = self.manager();
        let outcome = manager.call(&manager.caller(user.into()), call).await;
        let is_still_up = self
            .network
            .manager
            .borrow()
            .as_ref()
            .is_some_and(|now| Arc::ptr_eq(&now.0, &manager.0));
        let is_unanswered = outcome.as_ref().is_err_and(|failure| *failure == manager_stopping());
        assert!(!(is_still_up && is_unanswered), "{} got no answer", C::NAME);
        outcome
    }

    pub(super) async fn call<C: Serve>(&self, call: C) -> C::Reply {
        self.call_as(ADMIN, call).await.unwrap()
    }

    /// Makes a call, and goes away after so many rounds of the event loop without its answer.
    pub(super) async fn call_and_leave<C: Serve>(&self, call: C, rounds: u8) {
        let mut call = pin!(self.call_as(ADMIN, call));
        for _ in 0..=rounds {
            if call.as_mut().now_or_never().is_some() {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn add_node(&self, name: &str, cpus: u64) -> Rc<ScriptedNode> {
        let node = ScriptedNode::start(self.network.clone(), name, cpus);
        let takes_work = |view: &NodeView| view.name == name && view.reason.is_none();
        self.until(async || self.nodes().await.iter().any(takes_work)).await;
        node
    }

    pub(super) async fn submit(&self, script: &str, spec: JobSpec) -> JobId {
        self.call(submission(script, spec)).await
    }

    pub(super) async fn status(&self) -> ManagerStatus {
        self.call(GetStatus {}).await.manager
    }

    pub(super) async fn job(&self, job: JobId) -> JobView {
        self.call(GetJob { job }).await
    }

    pub(super) async fn tasks(&self, job: JobId) -> Vec<TaskView> {
        self.call(ListTasks { job, limit: usize::MAX, ..ListTasks::default() }).await.tasks
    }

    pub(super) async fn nodes(&self) -> Vec<NodeView> {
        self.call(ListNodes { limit: usize::MAX, ..ListNodes::default() }).await
    }

    /// Waits until so many of the job's tasks run, and their launches have reached their nodes.
    pub(super) async fn running(&self, job: JobId, count: u64) {
        self.until(async || self.job(job).await.tasks.running == count).await;
        sleep(Duration::from_millis(10)).await;
    }

    pub(super) async fn ended(&self, job: JobId) -> JobView {
        self.until(async || self.job(job).await.state.is_finished()).await;
        self.job(job).await
    }

    /// Lets up to an hour pass.
    pub(super) async fn until(&self, condition: impl AsyncFn() -> bool) {
        let began = Instant::now();
        while !condition().await {
            if began.elapsed().as_secs() >= 3600 {
                let mut jobs = self
                    .call(ListJobs {
                        limit: usize::MAX,
                        notifications: true,
                        ..ListJobs::default()
                    })
                    .await;
                jobs.retain(|job| !job.state.is_finished());
                panic!(
                    "it never happened; at {} there were {jobs:?} and {:?}",
                    self.now(),
                    self.nodes().await
                );
            }
            sleep(Duration::from_millis(20) + began.elapsed() / 50).await;
        }
    }
}

/// The command that has a scripted node follow `script`; see [`ScriptedNode`].
pub(super) fn command(script: &str) -> Command {
    Command { argv: script.split(' ').map(Into::into).collect(), ..Command::default() }
}

pub(super) fn submission(script: &str, spec: JobSpec) -> Submit {
    Submit {
        job: Submission { spec, command: command(script), ..Submission::default() },
        nonce: None,
    }
}

pub(super) fn array(tasks: u32) -> JobSpec {
    JobSpec { array: Some(TaskSet::counted(tasks)), ..JobSpec::default() }
}

pub(super) fn cancel(job: JobId) -> Control {
    Control { job, task: None, action: Action::Cancel }
}
