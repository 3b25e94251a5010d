//! The GPU packing experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

use fastrand::Rng;
use rota_model::config::{Config, DEFAULT_POOL};
use rota_model::{Invalid, JobId, Moment, invalid};
use rota_scheduler::{Decisions, Request, Scheduler, SessionSpec};

use crate::trace::{Job, Trace};

const MOST_PODS: usize = 10_000_000;
const MILLI_PER_GPU: u64 = 1000;
/// No time passes in the experiment.
const NOW: Moment = Moment(0);

/// Offers pods once each, in a random order, until they ask for `percent` of the GPUs. None leaves.
///
/// Returns the percentage of the GPUs that is allocated by then.
pub fn pack(trace: &Trace, config: &Config, percent: u64, seed: u64) -> Result<f64, Invalid> {
    let mut rng = Rng::with_seed(seed);
    let mut scheduler = Scheduler::new(config);
    let mut nodes: Vec<_> = trace.nodes.iter().collect();
    rng.shuffle(&mut nodes);
    for spec in nodes {
        let node = scheduler.put_node(spec);
        scheduler.set_open(node, true);
    }
    let capacity = scheduler.capacity().gpu_milli;
    if capacity == 0 || trace.jobs.iter().all(|pod| gpu_milli(pod) == 0) {
        return Err(invalid!("packing needs nodes that have GPUs, and pods that ask for them"));
    }

    // The result is the mean over the steps at which what has arrived rounds to `percent`.
    let mut arrived: u64 = 0;
    let mut allocated = 0;
    let mut samples = Vec::new();
    let pods = draw_pods(trace, capacity * percent / 100, &mut rng);
    for (pod, number) in pods.into_iter().zip(0..) {
        let was_placed = offer(&mut scheduler, JobId(number), pod);
        if was_placed {
            allocated += gpu_milli(pod);
        }
        arrived = arrived.saturating_add(gpu_milli(pod));
        let arrived_percent = (100.0 * arrived as f64 / capacity as f64).round() as u64;
        if arrived_percent > percent {
            break;
        }
        if arrived_percent == percent {
            samples.push(allocated as f64);
        }
    }
    if samples.is_empty() {
        samples.push(allocated as f64);
    }
    let mean = samples.iter().sum::<f64>() / samples.len() as f64;
    Ok(100.0 * mean / capacity as f64)
}

/// The trace's pods in a random order, and then random copies until they ask for `target_milli`.
fn draw_pods<'a>(trace: &'a Trace, target_milli: u64, rng: &mut Rng) -> Vec<&'a Job> {
    let mut pods: Vec<_> = trace.jobs.iter().collect();
    pods.sort_by_key(|pod| &pod.name);
    rng.shuffle(&mut pods);
    let mut demand = pods.iter().map(|pod| gpu_milli(pod)).fold(0, u64::saturating_add);
    while pods.len() < MOST_PODS {
        let Some(copy) = rng.choice(&trace.jobs) else { break };
        // As in the paper, this test counts no more than one device of the copy.
        if demand.saturating_add(gpu_milli(copy).min(MILLI_PER_GPU)) > target_milli {
            break;
        }
        demand += gpu_milli(copy);
        pods.push(copy);
    }
    pods
}

/// Places a pod for good, or drops it. Says whether it was placed.
fn offer(scheduler: &mut Scheduler, job: JobId, pod: &Job) -> bool {
    let spec = SessionSpec { job, pool: DEFAULT_POOL.into(), ..SessionSpec::default() };
    let session = scheduler.open_session(spec);
    scheduler.want(session, &Request { shape: pod.shape.clone(), ..Request::default() }, 1);
    let mut decisions = Decisions::default();
    scheduler.schedule(NOW, usize::MAX, &mut decisions);
    let was_placed = !decisions.grants.is_empty();
    if !was_placed {
        scheduler.close_session(NOW, session);
    }
    was_placed
}

fn gpu_milli(pod: &Job) -> u64 {
    pod.shape.resources.amount.gpu_milli
}
