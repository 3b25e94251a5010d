use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use rota_model::job::{Command, JobSpec, Submission};
use rota_model::view::{JobView, NodeView, TaskView};
use rota_model::{JobId, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{GetJob, ListNodes, ListTasks, Submit};
use rota_store::{Batch, MemoryStore, Record, Store, StoreError};
use tokio::sync::{Notify, oneshot};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::scripted_node::{Launches, ScriptedNode};
use crate::service::Serve;
use crate::{Clock, Cluster, Disk, Setup};

pub(super) const ADMIN: &str = "admin";

thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });

/// A manager that can be crashed and started again on the same store, and the world around it.
pub(super) struct Harness {
    config: String,
    pub(super) disk: FaultyDisk,
    pub(super) wall_jump_ms: Arc<AtomicI64>,
    origin: Instant,
    /// Dropping the sender ends the manager's life.
    life: RefCell<Option<oneshot::Sender<()>>>,
    pub(super) manager: RefCell<Option<Arc<Cluster>>>,
    pub(super) crashed: Notify,
    pub(super) launches: Rc<RefCell<Launches>>,
    /// What each `--notify` command has read.
    pub(super) notified: RefCell<Vec<serde_json::Value>>,
    pub(super) rng: RefCell<fastrand::Rng>,
    /// The longest that a message to or from a node may take.
    pub(super) latency_ms: Cell<u64>,
}

/// Runs a test against a manager with this configuration. Time passes only when all is idle.
pub(super) fn with_manager(config: &str, seed: u64, test: impl AsyncFnOnce(Rc<Harness>)) {
    // An actor's panic would otherwise end only that actor, and might go unnoticed.
    static COUNTING: Once = Once::new();
    COUNTING.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    LocalSet::new().block_on(&runtime, async {
        let harness = Rc::new(Harness {
            config: config.to_owned(),
            disk: FaultyDisk::default(),
            wall_jump_ms: Arc::default(),
            origin: Instant::now(),
            life: RefCell::default(),
            manager: RefCell::default(),
            crashed: Notify::new(),
            launches: Rc::default(),
            notified: RefCell::default(),
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            latency_ms: Cell::new(0),
        });
        harness.start().await;
        test(harness).await;
    });
    assert!(!PANICKED.take(), "an actor panicked, with seed {seed}");
}

impl Harness {
    /// Tries again until the store lets it begin an epoch.
    pub(super) async fn start(&self) {
        self.disk.faults.lock().unwrap().writes_until_death = None;
        self.disk.faults.lock().unwrap().term += 1;
        let disk = FaultyDisk { term: self.disk.faults.lock().unwrap().term, ..self.disk.clone() };
        loop {
            let (origin, jump) = (self.origin, self.wall_jump_ms.clone());
            let setup = Setup {
                disk: Disk::inline(disk.clone()),
                clock: Clock::with_wall(move || {
                    Timestamp(1_800_000_000_000 + jump.load(Ordering::Relaxed)) + origin.elapsed()
                }),
                config: self.config.parse().unwrap(),
                config_file: None,
                owner: ADMIN.into(),
                addresses: vec!["nowhere:1".to_owned()],
                planning: None,
                web_url: None,
                has_standbys: true,
            };
            let ((life, death), (started, outcome)) =
                (oneshot::channel::<()>(), oneshot::channel());
            // The actors live on a set of their own, so that dropping it stops them all at once.
            tokio::task::spawn_local(async move {
                let actors = LocalSet::new();
                actors.spawn_local(async { _ = started.send(crate::start(setup).await) });
                _ = actors.run_until(death).await;
            });
            if let Ok(cluster) = outcome.await.unwrap() {
                self.life.replace(Some(life));
                self.manager.replace(Some(cluster));
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub(super) async fn crash(&self) {
        self.life.take();
        self.manager.take();
        self.crashed.notify_waiters();
        sleep(Duration::from_millis(1)).await;
    }

    pub(super) async fn restart(&self) {
        self.crash().await;
        self.start().await;
    }

    /// Another manager takes the lead. The old one lives on for a while, with its nodes, unaware.
    pub(super) async fn fail_over(self: &Rc<Self>, unaware_for: Duration) {
        let (old, harness) = (self.life.take(), self.clone());
        self.start().await;
        tokio::task::spawn_local(async move {
            sleep(unaware_for).await;
            drop(old);
            harness.crashed.notify_waiters();
        });
    }

    pub(super) fn cluster(&self) -> Arc<Cluster> {
        self.manager.borrow().clone().expect("the manager is up")
    }

    pub(super) async fn call_as<C: Serve>(&self, user: &str, call: C) -> Result<C::Reply, Failure> {
        let cluster = self.cluster();
        call.serve(&cluster, &cluster.caller(user.into())).await
    }

    pub(super) async fn call<C: Serve>(&self, call: C) -> C::Reply {
        self.call_as(ADMIN, call).await.unwrap()
    }

    pub(super) async fn add_node(self: &Rc<Self>, name: &str, cpus: u64) -> Rc<ScriptedNode> {
        let node = ScriptedNode::start(self.clone(), name, cpus);
        self.until(async || {
            self.nodes().await.iter().any(|it| it.name == name && it.reason.is_none())
        })
        .await;
        node
    }

    pub(super) async fn submit(&self, script: &str, spec: JobSpec) -> JobId {
        self.call(submission(script, spec)).await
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
            assert!(began.elapsed().as_secs() < 3600, "it never happened");
            sleep(Duration::from_millis(20) + began.elapsed() / 50).await;
        }
    }
}

/// `script` tells a scripted node what to do; see [`ScriptedNode`].
pub(super) fn submission(script: &str, spec: JobSpec) -> Submit {
    let command =
        Command { argv: script.split(' ').map(Into::into).collect(), ..Command::default() };
    Submit { job: Submission { spec, command, ..Submission::default() }, nonce: None }
}

pub(super) fn array(tasks: u32) -> JobSpec {
    JobSpec { array: Some(rota_model::TaskSet::counted(tasks)), ..JobSpec::default() }
}

#[derive(Clone, Default)]
pub(super) struct FaultyDisk {
    store: MemoryStore,
    /// Of the manager that was given this handle.
    term: u32,
    pub(super) faults: Arc<Mutex<DiskFaults>>,
}

#[derive(Default)]
pub(super) struct DiskFaults {
    term: u32,
    pub(super) full: bool,
    /// The last of these writes is stored and not acknowledged, as when the process dies just then.
    pub(super) writes_until_death: Option<u32>,
}

impl Store for FaultyDisk {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let (mut faults, full) =
            (self.faults.lock().unwrap(), StoreError::Full { store: "test".to_owned() });
        if faults.term != self.term {
            return Err(StoreError::Fenced { store: "test".to_owned() });
        }
        if faults.full || faults.writes_until_death == Some(0) {
            return Err(full);
        }
        self.store.commit(batch)?;
        faults.writes_until_death = faults.writes_until_death.map(|writes| writes - 1);
        if faults.writes_until_death == Some(0) { Err(full) } else { Ok(()) }
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        self.store.scan(prefix, from, limit)
    }
}
