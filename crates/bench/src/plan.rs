//! How long admission takes as the plan fills: the survey, the times, the nodes, and entering it in
//! the calendars of both the planner and the scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use fastrand::Rng;
use rota_model::config::Config;
use rota_model::node::NodeSpec;
use rota_model::reservation::{ReservationRequest, ReservationView, Stage, StageOrder};
use rota_model::{Amount, Name, ReservationId, Run, Timeline, Timestamp};
use rota_plan::{Application, Input, Planner, Requester, Role};
use rota_scheduler::Scheduler;
use serde::Serialize;

use crate::samples::{Samples, milliseconds};

const NODE: Amount = Amount::cpus(32).with_memory_mib(100 * 1024);
const NODES: u64 = 500;
const HOUR_MS: i64 = 60 * 60 * 1000;
const WEEK_MS: i64 = 7 * 24 * HOUR_MS;
const NOW: Timestamp = Timestamp(0);
const SAMPLES: usize = 1000;
/// With this many reservations, no day of the week is free on every node.
const CROWDED: u64 = 1000;
const ORDERS: [StageOrder; 4] =
    [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap];

/// The options of `rota bench plan`.
#[derive(clap::Args)]
pub struct Options {
    /// Sizes of the plan at which to measure
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1000,100000")]
    reservations: Vec<u64>,
}

/// The time to admit a request, at one size of the plan.
#[derive(Serialize)]
pub struct Figures {
    pub reservations: u64,
    pub booked_percent: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
    /// For a request that needs the whole cluster at once, at any time in the week.
    pub hard_refusal_ms: f64,
}

/// Fails if the plan is ever overbooked.
pub fn run(mut options: Options) -> anyhow::Result<Vec<Figures>> {
    let mut week = Week::new();
    let mut figures = Vec::new();
    options.reservations.sort_unstable();
    for reservations in options.reservations {
        week.fill_to(reservations)?;
        figures.push(week.measure()?);
    }
    Ok(figures)
}

/// A plan for one week, and the seeded stream of requests that fills it.
struct Week {
    planner: Planner,
    scheduler: Scheduler,
    rng: Rng,
    accepted: u64,
    tried: u64,
}

impl Week {
    fn new() -> Self {
        let config = Arc::new(Config::default());
        let mut scheduler = Scheduler::new(&config);
        for index in 0..NODES {
            let spec = NodeSpec {
                name: format!("node{index}").into(),
                resources: NODE.into(),
                ..NodeSpec::default()
            };
            let node = scheduler.put_node(&spec);
            scheduler.set_open(node, true);
        }
        let planner = Planner::new(config, ReservationId(0), []);
        Self { planner, scheduler, rng: Rng::with_seed(1), accepted: 0, tried: 0 }
    }

    fn fill_to(&mut self, reservations: u64) -> anyhow::Result<()> {
        while self.accepted < reservations {
            let (user, request) = random_request(&mut self.rng);
            self.accepted += u64::from(self.reserve(user, request)?.accepted);
            self.tried += 1;
            ensure!(
                self.tried < 2 * reservations,
                "the plan is full at {} reservations",
                self.accepted
            );
        }
        Ok(())
    }

    fn measure(&mut self) -> anyhow::Result<Figures> {
        let mut samples = Samples::default();
        for _ in 0..SAMPLES {
            let (user, request) = random_request(&mut self.rng);
            samples.add(self.time_admission(user, request)?.took);
        }
        let hardest = self.time_admission("user".into(), whole_cluster_for_a_day())?;
        ensure!(
            !hardest.is_accepted || self.accepted < CROWDED,
            "the whole cluster was promised twice"
        );
        Ok(Figures {
            reservations: self.accepted,
            booked_percent: self.booked_percent()?,
            median_ms: samples.median_ms(),
            p99_ms: samples.percentile_ms(99),
            hard_refusal_ms: milliseconds(hardest.took),
        })
    }

    fn reserve(
        &mut self,
        user: Name,
        request: ReservationRequest,
    ) -> anyhow::Result<Box<ReservationView>> {
        let application = Application::new(Requester { user, role: Role::Admin }, request);
        let answer =
            self.planner.drive(NOW, Input::Reserve(Box::new(application)), &mut self.scheduler);
        answer.expect("a request is answered").map_err(|denial| anyhow!("{denial:?}"))
    }

    /// Books the request, and then gives it back so that the plan keeps its size.
    fn time_admission(&mut self, user: Name, request: ReservationRequest) -> anyhow::Result<Timed> {
        let began = Instant::now();
        let view = self.reserve(user, request)?;
        let took = began.elapsed();
        if let Some(id) = view.id {
            self.planner.drive(NOW, Input::GiveBack(id), &mut self.scheduler);
        }
        Ok(Timed { took, is_accepted: view.accepted })
    }

    /// The share of the week's CPU time that is booked.
    fn booked_percent(&self) -> anyhow::Result<f64> {
        let capacity = NODE.times(NODES);
        let runs =
            self.planner.list(NOW, None, false).flat_map(|view| view.allocation).map(|run| {
                let amount = Amount {
                    cpu_milli: run.cpus.0,
                    memory_mib: run.memory_mib,
                    gpu_milli: run.gpus.0,
                };
                Run::new(run.start.0..run.end.0, amount)
            });
        let load: Timeline = runs.collect();
        ensure!(load.peak(0..WEEK_MS).fits_in(capacity), "the plan is overbooked");
        let mut booked = 0.0;
        for run in load.runs() {
            booked += run.amount.cpu_milli as f64 * (run.end - run.start) as f64;
        }
        Ok(100.0 * booked / capacity.cpu_milli as f64 / WEEK_MS as f64)
    }
}

struct Timed {
    took: Duration,
    is_accepted: bool,
}

fn whole_cluster_for_a_day() -> ReservationRequest {
    let duration = Duration::from_secs(24 * 3600);
    let stages = vec![Stage { container: NODE, count: NODES, gang: NODES, duration }];
    ReservationRequest { deadline: Timestamp(WEEK_MS), stages, ..Default::default() }
}

/// One to four stages, in a window of 2 to 24 hours somewhere in the week, for one of 100 users.
fn random_request(rng: &mut Rng) -> (Name, ReservationRequest) {
    let stages = (0..rng.usize(1..=4)).map(|_| random_stage(rng)).collect();
    let window_ms = rng.i64(2 * HOUR_MS..=24 * HOUR_MS);
    let arrival = rng.i64(0..=WEEK_MS - window_ms);
    let request = ReservationRequest {
        arrival: Timestamp(arrival),
        deadline: Timestamp(arrival + window_ms),
        order: ORDERS[rng.usize(..ORDERS.len())],
        stages,
        ..Default::default()
    };
    (format!("user{}", rng.u8(..100)).into(), request)
}

/// Up to six gangs of up to four small containers, for up to half an hour.
fn random_stage(rng: &mut Rng) -> Stage {
    let gang = rng.u64(1..=4);
    let container = Amount::cpus(rng.u64(1..=4)).with_memory_mib(rng.u64(1..=8) * 1024);
    let count = gang * rng.u64(1..=6);
    Stage { container, gang, count, duration: Duration::from_secs(rng.u64(60..=1800)) }
}
