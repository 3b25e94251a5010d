//! A cluster and what is asked of it, and the record of what then happened. Both are plain data, in
//! none of the product's types. Times are milliseconds.

use std::ops::Range;

/// A cluster, and everything that happens to it.
#[derive(Clone, Debug, Default)]
pub(super) struct Scenario {
    pub(super) nodes: Vec<Node>,
    pub(super) grace: i64,
    pub(super) node_timeout: i64,
    /// The `max` and the `max_per_user`, in CPUs, of the pool that some jobs are in.
    pub(super) pool_limits: Option<(u64, u64)>,
    pub(super) preempts_for_shares: bool,
    /// In order, each with its time.
    pub(super) events: Vec<(i64, Event)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    pub(super) size: Size,
    /// The value of its label `k`.
    pub(super) kind: &'static str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) cpus: u64,
    pub(super) memory_gib: u64,
    pub(super) gpu_milli: u64,
    pub(super) licences: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// A job with no promise.
    Submit(Job),
    /// Jobs in levels, each after the one before, that must all end by a time.
    Deadline { levels: Vec<Vec<Job>>, by: i64, takes_offer: bool },
    /// A reservation of room for each task of a job, which is submitted to it at once.
    Reserve { job: Job, window: Range<i64> },
    /// No nodes means all.
    Maintenance { nodes: Vec<usize>, span: Range<i64> },
    /// The manager starts again from its store. Tasks run on.
    Restart,
    /// The manager notices that a node is gone, with its tasks.
    Lose(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    pub(super) user: u8,
    pub(super) is_in_limited_pool: bool,
    /// Of each rank.
    pub(super) size: Size,
    pub(super) kind: Option<&'static str>,
    pub(super) excluded_node: Option<usize>,
    pub(super) tasks: u64,
    pub(super) ranks: u32,
    pub(super) per_node: Option<u32>,
    pub(super) limit: Option<i64>,
    /// How long an attempt runs if it is left alone. It always ignores SIGTERM.
    pub(super) run: i64,
    /// Each task fails this many times, and is allowed as many retries.
    pub(super) retries: u32,
    pub(super) no_requeue: bool,
    pub(super) grace: Option<i64>,
}

/// What happened in a scenario.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) jobs: Vec<Job>,
    pub(super) attempts: Vec<Attempt>,
    pub(super) promises: Vec<Promise>,
    /// The maintenance that was accepted, each with when that was.
    pub(super) maintenance: Vec<(i64, Vec<usize>, Range<i64>)>,
    /// The message of each refusal.
    pub(super) refusals: Vec<String>,
    /// Each layout that was stored, for whoever looks into a failure.
    pub(super) layouts: Vec<String>,
}

/// One run of one task or gang.
#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) job: usize,
    /// Each rank's node, and a bit for each GPU device that it has there.
    pub(super) ranks: Vec<(usize, u64)>,
    pub(super) span: Range<i64>,
    pub(super) end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Succeeded,
    Failed,
    TimedOut,
    Preempted,
    Lost,
}

/// An accepted deadline.
#[derive(Debug)]
pub(super) struct Promise {
    pub(super) jobs: Range<usize>,
    pub(super) by: i64,
    /// Its owner was told that it is at risk or dropped.
    pub(super) was_warned: bool,
}

impl Node {
    pub(super) fn with_cpus(cpus: u64) -> Self {
        Self { size: Size { cpus, memory_gib: 64, ..Size::default() }, kind: "plain" }
    }
}

impl Job {
    /// Tasks that each run until just before their limit.
    pub(super) fn new(tasks: u64, cpus: u64, limit_s: i64) -> Self {
        let size = Size { cpus, ..Size::default() };
        let limit = limit_s * 1000;
        Self { size, tasks, ranks: 1, limit: Some(limit), run: limit - 1, ..Self::default() }
    }
}
