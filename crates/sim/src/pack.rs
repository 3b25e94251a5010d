//! The GPU packing experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

use rota_model::config::Config;
use rota_model::{Invalid, JobId, Moment, invalid};
use rota_scheduler::{Decisions, Request, Scheduler, SessionSpec};

use crate::trace::{Job, Trace};

const MOST_PODS: usize = 10_000_000;

/// Offers pods once each, in a random order, until they ask for `percent` of the GPUs. None leaves.
/// Returns the percentage of the GPUs that is allocated by then.
pub fn pack(trace: &Trace, config: &Config, percent: u64, seed: u64) -> Result<f64, Invalid> {
    let (mut rng, mut scheduler) = (fastrand::Rng::with_seed(seed), Scheduler::new(config));
    let mut nodes: Vec<_> = trace.nodes.iter().collect();
    rng.shuffle(&mut nodes);
    for spec in nodes {
        let node = scheduler.put_node(spec);
        scheduler.set_open(node, true);
    }
    let (capacity, gpus) =
        (scheduler.capacity().gpu_milli, |pod: &Job| pod.shape.resources.amount.gpu_milli);
    if capacity == 0 || trace.jobs.iter().all(|pod| gpus(pod) == 0) {
        return Err(invalid!("packing needs nodes that have GPUs, and pods that ask for them"));
    }

    let mut pods: Vec<_> = trace.jobs.iter().collect();
    pods.sort_by_key(|pod| &pod.name);
    rng.shuffle(&mut pods);
    let mut demand = pods.iter().fold(0, |sum: u64, pod| sum.saturating_add(gpus(pod)));
    while let Some(copy) = rng.choice(&trace.jobs).filter(|_| pods.len() < MOST_PODS)
        && demand.saturating_add(gpus(copy).min(1000)) <= capacity * percent / 100
    {
        demand += gpus(copy);
        pods.push(copy);
    }

    let (mut arrived, mut allocated, mut samples) = (0_u64, 0, Vec::new());
    for (pod, number) in pods.into_iter().zip(0..) {
        let session = scheduler.open_session(SessionSpec {
            job: JobId(number),
            pool: "default".into(),
            ..SessionSpec::default()
        });
        scheduler.want(session, &Request { shape: pod.shape.clone(), ..Request::default() }, 1);
        let mut decisions = Decisions::default();
        scheduler.schedule(Moment(0), usize::MAX, &mut decisions);
        match decisions.grants.is_empty() {
            true => scheduler.close_session(Moment(0), session),
            false => allocated += gpus(pod),
        }
        arrived = arrived.saturating_add(gpus(pod));
        let arrived_percent = (100.0 * arrived as f64 / capacity as f64).round() as u64;
        if arrived_percent > percent {
            break;
        }
        samples.extend((arrived_percent == percent).then_some(allocated as f64));
    }
    let mean = if samples.is_empty() {
        allocated as f64
    } else {
        samples.iter().sum::<f64>() / samples.len() as f64
    };
    Ok(100.0 * mean / capacity as f64)
}
