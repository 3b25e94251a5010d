//! The jobs of a trace, in the one form that every reader gives.

use std::collections::BTreeMap;

use rota_model::ask::Shape;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Moment, Name};

/// A trace's times are in milliseconds, and most formats' are in seconds.
pub(super) const MS_PER_SECOND: i64 = 1000;

/// The most of any resource that a job may ask for.
pub(super) const LARGEST_SIZE: u64 = 1 << 40;

/// A machine that is made up has this many times the size that would just keep up with the work.
const MADE_UP_HEADROOM: f64 = 1.5;
/// It is at most this large, and a whole number of CPUs and GPUs.
const LARGEST_MADE_UP_SIZE: u64 = 1024 * LARGEST_SIZE;
const MADE_UP_STEP: u64 = 1000;

/// Jobs to replay, in order of arrival, and the nodes to replay them on. There is at least one job.
#[derive(Clone, Default)]
pub struct Trace {
    pub(crate) jobs: Vec<Job>,
    /// The machine that the file describes, if it does.
    pub(crate) nodes: Vec<NodeSpec>,
    /// How many rows were left out, by why.
    pub skipped: BTreeMap<&'static str, u64>,
    /// How many jobs lacked something that had to be made up, by what.
    pub assumed: BTreeMap<&'static str, u64>,
}

/// One job of a trace: one or more tasks of one shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub(crate) name: Name,
    pub(crate) user: Name,
    pub(crate) pool: Option<Name>,
    /// When it arrives, in milliseconds.
    pub(crate) submit: i64,
    pub(crate) shape: Shape,
    /// How many milliseconds each task ran, which may be past its limit. The scheduler learns this
    /// only when the task ends.
    pub(crate) runs: Vec<i64>,
    pub(crate) prefer: Vec<Name>,
    /// Its size is a count of processors, which may lie on any nodes.
    pub(crate) spans_nodes: bool,
}

impl Trace {
    pub fn set_nodes(&mut self, nodes: Vec<NodeSpec>) {
        self.nodes = nodes;
    }

    /// Makes up a machine if the file named none, and then returns its size.
    ///
    /// It is one node, as large as the largest job, and large enough to keep up on average with a
    /// third to spare.
    pub fn ensure_nodes(&mut self) -> Option<Amount> {
        if !self.nodes.is_empty() {
            return None;
        }
        let ends =
            self.jobs.iter().map(|job| job.submit + job.runs_within_limit().max().unwrap_or(0));
        let length_ms = (ends.max()? - self.jobs[0].submit).max(1) as f64;
        let enough_of = |resource: fn(Amount) -> u64| {
            let mut largest = 0;
            let mut work = 0.0;
            for job in &self.jobs {
                let size = resource(job.shape.resources.amount);
                largest = largest.max(size);
                work += size as f64 * job.runs_within_limit().map(|run| run as f64).sum::<f64>();
            }
            let to_keep_up = (MADE_UP_HEADROOM * work / length_ms) as u64;
            largest.max(to_keep_up).min(LARGEST_MADE_UP_SIZE).next_multiple_of(MADE_UP_STEP)
        };
        let size = Amount {
            cpu_milli: enough_of(|amount| amount.cpu_milli),
            memory_mib: enough_of(|amount| amount.memory_mib),
            gpu_milli: enough_of(|amount| amount.gpu_milli),
        };
        self.nodes = vec![whole_machine(size)];
        Some(size)
    }

    pub(super) fn skip(&mut self, why: &'static str) {
        *self.skipped.entry(why).or_default() += 1;
    }

    pub(super) fn assume(&mut self, what: &'static str) {
        *self.assumed.entry(what).or_default() += 1;
    }
}

impl Job {
    fn runs_within_limit(&self) -> impl Iterator<Item = i64> {
        let limit = self.shape.time_limit.map_or(Moment::NEVER, |limit| Moment(0) + limit);
        self.runs.iter().map(move |&run| run.min(limit.0))
    }
}

/// One node that stands for a whole machine.
pub(super) fn whole_machine(size: Amount) -> NodeSpec {
    NodeSpec { name: "machine".into(), resources: size.into(), ..NodeSpec::default() }
}
