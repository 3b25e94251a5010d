//! The manager's own provisioner, with outer systems whose starts only take time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rota_lifecycle::Machine;
use rota_lifecycle::provision::{Effect, Input, Operation, Order, Provisioner};
use rota_model::config::Config;
use rota_model::node::{NodeSpec, time_to_leave};
use rota_model::provider::{OuterJob, OuterState};
use rota_model::units::Span;
use rota_model::{Moment, Name};
use rota_protocol::agent::Runs;
use rota_scheduler::Lifespan;

use crate::cluster::{Cluster, world};
use crate::outcome::NodesObtained;

/// A live manager looks more often, which would make a replay of months slow and change little.
const CENSUS_PERIOD: Duration = Duration::from_secs(5);
const SEED: u64 = 42;
const MILLI_MS_PER_CPU_HOUR: f64 = 1000.0 * 3_600_000.0;

/// The providers of a replay. Times are in milliseconds.
pub(crate) struct OnDemand<'a> {
    config: &'a Config,
    machine: Provisioner,
    /// Each start takes from half to one and a half times this.
    start_time: Duration,
    random: fastrand::Rng,
    jobs: BTreeMap<Name, SimulatedJob>,
    inputs: VecDeque<Input>,
    /// Something has happened since the last census, which may call for nodes.
    has_news: bool,
    nodes: u64,
    /// In milli-CPUs times milliseconds, of the nodes that have left.
    cpu_time: f64,
}

/// One outer job, until its node has left.
struct SimulatedJob {
    spec: NodeSpec,
    joins_at: i64,
    has_joined: bool,
    /// It is unset if the provider has no time limit.
    expiry: Option<Expiry>,
}

/// How a node ends at its provider's time limit.
#[derive(Clone, Copy)]
struct Expiry {
    /// When its tasks are told to stop.
    stop_at: i64,
    gone_at: i64,
}

/// The configuration of a replay. It has providers only with a `start_time`, and their starts never fail.
pub(crate) fn simulated(config: &Config, start_time: Option<Duration>) -> Config {
    let mut config = config.clone();
    if start_time.is_none() {
        config.providers.clear();
    }
    for provider in config.providers.values_mut() {
        provider.start_timeout = Some(Span(Duration::MAX));
    }
    config
}

impl<'a> OnDemand<'a> {
    pub(crate) fn new(config: &'a Config, start_time: Duration) -> Self {
        let mut machine = Provisioner::new(Vec::new(), Runs::Everyone, CENSUS_PERIOD);
        let mut effects = Vec::new();
        machine.start(&world(config, i64::MIN / 2), &mut effects);
        let mut providers = Self {
            config,
            machine,
            start_time,
            random: fastrand::Rng::with_seed(SEED),
            jobs: BTreeMap::new(),
            inputs: VecDeque::new(),
            has_news: false,
            nodes: 0,
            cpu_time: 0.0,
        };
        // No work has arrived yet, so the first census and listings are empty.
        for effect in effects {
            match effect {
                Effect::TakeCensus => providers.inputs.push_back(Input::Census(Box::default())),
                Effect::Order(order) => providers.obey(0, *order),
                _ => {}
            }
        }
        providers
    }

    /// When a node will next join or leave, or the provisioner is due. While there are no starts, the
    /// provisioner has nothing to do until something else happens.
    pub(crate) fn next_event(&self) -> Option<i64> {
        let is_active = self.has_news || self.machine.has_starts();
        let deadline = self.machine.next_deadline().filter(|_| is_active).map(|moment| moment.0);
        self.jobs.values().filter_map(SimulatedJob::next_event).chain(deadline).min()
    }

    /// Lets the nodes join and leave whose time has come.
    pub(crate) fn move_nodes(&mut self, now: i64, cluster: &mut Cluster<'_>) {
        let is_due = |job: &SimulatedJob| job.next_event().is_some_and(|time| time <= now);
        let due = self.jobs.iter().filter(|(_, job)| is_due(job));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let job = self.jobs.get_mut(&name).expect("it was just listed");
            if job.has_joined {
                let gone_at = job.expiry.map_or(now, |expiry| expiry.gone_at);
                self.leave(now, gone_at, name, cluster);
            } else {
                job.has_joined = true;
                let ends = job.expiry.map_or(Moment::NEVER, |expiry| Moment(expiry.stop_at));
                cluster.join(now, &job.spec, Lifespan { ends, may_end_early: true });
                self.nodes += 1;
            }
        }
    }

    /// Gives the provisioner all that is due, and carries out what it decides.
    pub(crate) fn decide(&mut self, now: i64, cluster: &mut Cluster<'_>) {
        self.has_news = true;
        let world = world(self.config, now);
        let mut effects = Vec::new();
        self.machine.handle_deadline(&world, &mut effects);
        loop {
            for effect in effects.drain(..) {
                self.carry_out(now, effect, cluster);
            }
            let Some(input) = self.inputs.pop_front() else { return };
            self.machine.handle(&world, input, &mut effects);
        }
    }

    pub(crate) fn obtained(&self, cluster: &Cluster<'_>) -> NodesObtained {
        NodesObtained {
            nodes: self.nodes,
            cpu_hours: self.cpu_time / MILLI_MS_PER_CPU_HOUR,
            busy_percent: 100.0 * cluster.work_on_transient_nodes() / self.cpu_time.max(1.0),
        }
    }

    pub(crate) fn cpu_time(&self) -> f64 {
        self.cpu_time
    }

    fn carry_out(&mut self, now: i64, effect: Effect, cluster: &mut Cluster<'_>) {
        match effect {
            Effect::TakeCensus => {
                self.has_news = false;
                let census = cluster.scheduler_mut().census(Moment(now));
                self.inputs.push_back(Input::Census(Box::new(census)));
            }
            Effect::Store(record) => self.inputs.push_back(Input::Stored(record.node)),
            Effect::Order(order) => self.obey(now, *order),
            Effect::Dismiss(node, _) => self.leave(now, now, node, cluster),
            // Its place is free again.
            Effect::Forget(_) => self.has_news = true,
            Effect::Warn { .. } | Effect::Answer(_) => {}
        }
    }

    fn obey(&mut self, now: i64, Order { provider, config, operation }: Order) {
        let answer = match operation {
            Operation::Start { node, .. } => {
                let joins_at = Moment(now) + self.start_time.mul_f64(0.5 + self.random.f64());
                let expiry = config.time_limit.map(|limit| {
                    let gone_at = joins_at + limit.0;
                    let stop_at = gone_at.before(time_to_leave(limit.0, self.config.kill_grace.0));
                    Expiry { stop_at: stop_at.0, gone_at: gone_at.0 }
                });
                let spec = NodeSpec { name: node.clone(), ..config.node_spec() };
                let job = SimulatedJob { spec, joins_at: joins_at.0, has_joined: false, expiry };
                self.jobs.insert(node, job);
                Input::Started(provider, Ok(None))
            }
            Operation::List { submitted } => {
                let alive =
                    |node| OuterJob { node, id: None, state: OuterState::Alive { reason: None } };
                Input::Listed(provider, Ok(submitted.into_iter().map(alive).collect()))
            }
            Operation::Stop { node, .. } => {
                // One that has joined meanwhile is dismissed after the next census.
                self.jobs.retain(|name, job| *name != node || job.has_joined);
                Input::Stopped(provider, Ok(()))
            }
        };
        self.inputs.push_back(answer);
    }

    fn leave(&mut self, now: i64, gone_at: i64, node: Name, cluster: &mut Cluster<'_>) {
        let Some(job) = self.jobs.remove(&node) else { return };
        self.cpu_time +=
            job.spec.resources.amount.cpu_milli as f64 * (gone_at - job.joins_at) as f64;
        cluster.leave(now, &node);
        self.inputs.push_back(Input::Left(node));
    }
}

impl SimulatedJob {
    fn next_event(&self) -> Option<i64> {
        if self.has_joined { self.expiry.map(|expiry| expiry.stop_at) } else { Some(self.joins_at) }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::{Summary, Trace, replay_on_demand};

    /// Twenty bursts, some hours apart. Each is up to four arrays of different users and sizes, whose
    /// tasks run from under a minute to half an hour, and ask for about twice the time that they take.
    fn bursts(seed: u64) -> Trace {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut table = "job,user,submitted_at,run_s,time_limit_s,cpus\n".to_owned();
        let mut second = 0;
        for burst in 0..20 {
            second += random.i64(1800..6 * 3600);
            for array in 0..random.u32(1..=4) {
                let time = rota_model::Timestamp((second + random.i64(0..600)) * 1000);
                let (user, cpus) = (random.u32(..5), random.choice([1, 1, 2, 4]).unwrap());
                let usual_s = random.choice([60, 180, 600, 1200]).unwrap();
                for _ in 0..random.choice([5, 50, 200, 600]).unwrap() {
                    let run_s = random.u32(usual_s / 2..=usual_s * 3 / 2);
                    writeln!(
                        table,
                        "{burst}.{array},u{user},{time},{run_s},{},{cpus}",
                        2 * usual_s
                    )
                    .unwrap();
                }
            }
        }
        Trace::read(table.as_bytes()).unwrap()
    }

    fn summary(trace: &Trace, settings: &str, start_minutes: u64) -> Summary {
        let config =
            format!("[providers.p]\nkind = 'slurm'\ncpus = 16\n{settings}").parse().unwrap();
        let start_time = Duration::from_secs(60 * start_minutes);
        replay_on_demand(trace, &config, None, Some(start_time), |_, _| ()).summary
    }

    #[test]
    fn under_bursts_and_slow_starts_the_nodes_are_busy_and_the_work_does_not_wait_long() {
        for seed in 0..4 {
            let trace = bursts(seed);
            let summary =
                summary(&trace, "time_limit = '4h'\nmax_nodes = 50\nidle_exit = '1m'", 10);
            let obtained = summary.nodes_obtained.unwrap();
            println!(
                "{obtained:?}, mean wait {:.0} s, slowdown {:.1}",
                summary.mean_wait_s, summary.mean_bounded_slowdown
            );
            assert_eq!((summary.jobs, summary.preemptions), (trace.jobs.len() as u64, 0));
            assert!(obtained.busy_percent >= 85.0, "{obtained:?}");
            // One node would be busier still. A job's first task must wait for little more than a start.
            assert!(summary.mean_wait_s < 1200.0, "{summary:?}");
        }
    }

    #[test]
    fn a_task_with_no_limit_that_its_nodes_end_cuts_short_runs_again() {
        let rows = "job,submitted_at,run_s,cpus\n1,2030-01-01T00:00:00Z,2400,16\n1,2030-01-01T00:00:00Z,2400,16\n\
                    2,2030-01-01T00:00:00Z,9000,16\n";
        let summary =
            summary(&Trace::read(rows.as_bytes()).unwrap(), "time_limit = '1h'\nmax_nodes = 1", 1);
        assert_eq!((summary.jobs, summary.skipped, summary.preemptions), (1, 1, 1));
        assert_eq!(summary.nodes_obtained.unwrap().nodes, 2);
    }
}
