//! The agent's part in measuring: it asks the keeper, and adds what the GPUs show.
//!
//! The keeper runs no `nvidia-smi` itself, since it takes every child for a task's.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rota_model::live::{GpuUse, NodeUse, TaskUse};
use rota_model::units::MILLI_PER_UNIT;
use rota_model::{GrantId, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Tag};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::gpus::{Gpus, Readings};
use crate::keeper_link::{Measurement, ToKeeper};
use crate::machine;
use crate::outbox::Outbox;

/// While a task has GPUs, they are read at about this period, even if nobody looks.
const GPU_PERIOD: Duration = Duration::from_secs(5);
/// One reading of the GPUs serves everyone who looks within this time.
const READING_LIFE: Duration = Duration::from_secs(1);

/// Measures the node. It lasts from one connection to the next, and its copies share their state.
#[derive(Clone)]
pub(crate) struct Gauge(Arc<Shared>);

struct Shared {
    gpus: Gpus,
    /// Whether `nvidia-smi` knows any of them.
    has_real_gpus: bool,
    /// The keeper's latest answer.
    measurement: watch::Sender<Measurement>,
    readings: tokio::sync::Mutex<Option<(Instant, Readings)>>,
    watched: Mutex<Watched>,
}

/// The grants that have GPUs.
#[derive(Default)]
struct Watched {
    grants: HashMap<GrantId, History>,
    last_sample: Option<Instant>,
}

/// What one grant's GPUs have shown so far.
#[derive(Default)]
struct History {
    /// The steps that the keeper holds.
    steps: BTreeSet<u32>,
    percent_sum: u64,
    percent_readings: u64,
    max_memory_mib: Option<u64>,
}

impl Gauge {
    pub(crate) fn new(gpus: Gpus) -> Self {
        Self(Arc::new(Shared {
            has_real_gpus: gpus.offered.iter().any(|gpu| gpu.model.is_some()),
            gpus,
            measurement: watch::Sender::default(),
            readings: tokio::sync::Mutex::default(),
            watched: Mutex::default(),
        }))
    }

    /// Notes a step that is launched, or that the keeper holds.
    pub(crate) fn watch(&self, tag: &Tag) {
        if self.0.has_real_gpus && tag.gpus != 0 {
            let ProcessId { grant, step } = tag.process;
            self.watched().grants.entry(grant).or_default().steps.insert(step);
        }
    }

    pub(crate) fn forget(&self, ProcessId { grant, step }: ProcessId) {
        let grants = &mut self.watched().grants;
        let Some(history) = grants.get_mut(&grant) else { return };
        history.steps.remove(&step);
        if history.steps.is_empty() {
            grants.remove(&grant);
        }
    }

    /// Forgets all but the steps that `is_held` accepts.
    pub(crate) fn retain(&self, is_held: impl Fn(ProcessId) -> bool) {
        self.watched().grants.retain(|&grant, history| {
            history.steps.retain(|&step| is_held(ProcessId { grant, step }));
            !history.steps.is_empty()
        });
    }

    /// Adds to a step's exit what its grant's GPUs have shown.
    pub(crate) fn complete(&self, step: ProcessId, exit: Document<Exit>) -> Document<Exit> {
        let watched = self.watched();
        let Some(history) = watched.grants.get(&step.grant) else { return exit };
        let Ok(read) = exit.read() else { return exit };
        let mean = history.percent_sum.checked_div(history.percent_readings);
        Document::new(&Exit {
            gpu_percent: mean.map(|percent| percent as u32),
            max_gpu_memory_mib: history.max_memory_mib,
            ..read
        })
    }

    /// Takes the keeper's answer, for all who wait for one.
    pub(crate) fn receive(&self, measurement: Measurement) {
        self.0.measurement.send_replace(measurement);
    }

    /// Reads the GPUs in the background, if that is due.
    pub(crate) fn sample(&self, keeper: &Outbox<ToKeeper>) {
        let mut watched = self.watched();
        let is_due = watched.last_sample.is_none_or(|last| last.elapsed() >= GPU_PERIOD);
        if is_due && !watched.grants.is_empty() {
            watched.last_sample = Some(Instant::now());
            let gauge = self.clone();
            let keeper = keeper.clone();
            tokio::spawn(async move { gauge.measure(&keeper).await });
        }
    }

    /// The keeper must have offered to measure.
    pub(crate) async fn measure(&self, keeper: &Outbox<ToKeeper>) -> io::Result<NodeUse> {
        let mut answers = self.0.measurement.subscribe();
        keeper.send(ToKeeper::Measure);
        answers.changed().await.map_err(io::Error::other)?;
        let Measurement { mut node, allocations } = answers.borrow().clone();

        let mut latest = self.0.readings.lock().await;
        latest.take_if(|(taken, _)| taken.elapsed() >= READING_LIFE);
        if latest.is_none() {
            let fresh =
                if self.0.has_real_gpus { Readings::take().await } else { Readings::default() };
            *latest = Some((Instant::now(), fresh));
        }
        let (_, readings) = latest.as_ref().expect("there is a reading now");
        node.gpus = self.0.gpus.offered.iter().map(|gpu| readings.of(gpu)).collect();
        node.load_average = machine::load_average();
        node.available_memory_mib = machine::available_memory_mib();

        let mut watched = self.watched();
        for mut allocation in allocations {
            if self.0.has_real_gpus && !allocation.task.gpu_indexes.is_empty() {
                let by_process = readings.memory_mib_of(&allocation.pids);
                add_gpu_use(&mut allocation.task, &node.gpus, by_process);
            }
            if let Some(history) = watched.grants.get_mut(&allocation.grant) {
                history.record(&mut allocation.task);
            }
            node.tasks.push(allocation.task);
        }
        Ok(node)
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.0.watched.lock().expect("a panic ends the process")
    }
}

impl History {
    fn record(&mut self, task: &mut TaskUse) {
        if let Some(percent) = task.used.gpu_percent {
            self.percent_sum += u64::from(percent);
            self.percent_readings += 1;
        }
        self.max_memory_mib = self.max_memory_mib.max(task.used.gpu_memory_mib);
        task.used.max_gpu_memory_mib = self.max_memory_mib;
    }
}

/// A task with whole cards has their figures, which hold even where the driver shows no pids.
/// A share of a card, or a MIG instance, has the memory of its own processes.
fn add_gpu_use(task: &mut TaskUse, gpus: &[GpuUse], memory_mib_by_process: Option<u64>) {
    let own = || task.gpu_indexes.iter().filter_map(|&index| gpus.get(index as usize));
    let percents: Vec<u32> = own().filter_map(|gpu| gpu.percent).collect();
    let of_cards: Option<u64> = own().map(|gpu| gpu.memory_mib).sum();
    let has_whole_cards = task.asked.gpus.0 >= MILLI_PER_UNIT;
    task.used.gpu_memory_mib = of_cards.filter(|_| has_whole_cards).or(memory_mib_by_process);
    task.used.gpu_percent = percents.iter().sum::<u32>().checked_div(percents.len() as u32);
}
