//! How long admission takes as the plan fills.

use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use rota_model::config::ReservationsConfig;
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::{Amount, Name, ReservationId, Timeline, Timestamp};
use rota_plan::{Plan, Reservation};
use serde::Serialize;

use crate::output::{Format, table};

const NODE: Amount = Amount::cpus(32).with_memory_mib(100 * 1024);
const NODES: u64 = 500;
const HOUR: i64 = 60 * 60 * 1000;
const WEEK: i64 = 7 * 24 * HOUR;
const SAMPLES: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct PlanBench {
    /// Sizes of the plan at which to measure
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1000,100000")]
    reservations: Vec<u64>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Figures {
    reservations: u64,
    booked_percent: f64,
    median_ms: f64,
    p99_ms: f64,
    /// For a request that needs the whole cluster at once, at any time in the week.
    hard_refusal_ms: f64,
}

impl PlanBench {
    pub(crate) fn run(mut self) -> anyhow::Result<()> {
        let (mut rng, capacity, none) = (Rng::with_seed(1), NODE.times(NODES), Timeline::new());
        let mut plan = Plan::new(ReservationsConfig::default(), capacity);
        plan.set_capacity(capacity, vec![(NODE, NODES)]);
        let (mut accepted, mut tried, mut figures) = (0, 0, Vec::new());
        self.reservations.sort_unstable();
        for reservations in self.reservations {
            while accepted < reservations {
                let (user, request) = random_request(&mut rng);
                if let Ok(allocation) = plan.place(Timestamp(0), &user, &request, &none)? {
                    accepted += 1;
                    plan.insert(
                        ReservationId(accepted),
                        Reservation {
                            user,
                            request: Some(request),
                            allocation,
                            ..Reservation::default()
                        },
                    );
                }
                tried += 1;
                ensure!(tried < 2 * reservations, "the plan is full at {accepted} reservations");
            }
            let time = |(user, request): (Name, ReservationRequest)| {
                let began = Instant::now();
                (
                    std::hint::black_box(plan.place(Timestamp(0), &user, &request, &none)),
                    began.elapsed(),
                )
            };
            let mut samples: Vec<_> =
                (0..SAMPLES).map(|_| time(random_request(&mut rng)).1).collect();
            let stages = vec![Stage {
                container: NODE,
                count: NODES,
                gang: NODES,
                duration: Duration::from_secs(24 * 3600),
            }];
            let (answer, refusal) = time((
                "user".into(),
                ReservationRequest { deadline: Timestamp(WEEK), stages, ..Default::default() },
            ));
            let load = plan.load_in(0..WEEK);
            ensure!(
                answer?.is_err() || reservations < 1000,
                "the whole cluster was promised twice"
            );
            ensure!(load.peak(0..WEEK).fits_in(capacity), "the plan is overbooked");
            let booked: f64 = load
                .runs()
                .map(|run| run.amount.cpu_milli as f64 * (run.end - run.start) as f64)
                .sum();
            figures.push(Figures {
                reservations,
                booked_percent: 100.0 * booked / capacity.cpu_milli as f64 / WEEK as f64,
                median_ms: super::percentile(&mut samples, 50),
                p99_ms: super::percentile(&mut samples, 99),
                hard_refusal_ms: refusal.as_secs_f64() * 1e3,
            });
        }
        let row = |it: &Figures| {
            let [median, p99, refusal] =
                [it.median_ms, it.p99_ms, it.hard_refusal_ms].map(|ms| format!("{ms:.3} ms"));
            [
                it.reservations.to_string(),
                format!("{:.1}%", it.booked_percent),
                median,
                p99,
                refusal,
            ]
        };
        self.format.print(&figures, |all| {
            table(
                Some(["RESERVATIONS", "BOOKED", "MEDIAN", "99%", "HARD REFUSAL"]),
                all.iter().map(row),
            )
        })
    }
}

/// One to four stages of up to half an hour, in a window of 2 to 24 hours somewhere in the week.
fn random_request(rng: &mut Rng) -> (Name, ReservationRequest) {
    let stage = |rng: &mut Rng| {
        let (gang, container) =
            (rng.u64(1..=4), Amount::cpus(rng.u64(1..=4)).with_memory_mib(rng.u64(1..=8) * 1024));
        Stage {
            container,
            gang,
            count: gang * rng.u64(1..=6),
            duration: Duration::from_secs(rng.u64(60..=1800)),
        }
    };
    let stages = (0..rng.usize(1..=4)).map(|_| stage(rng)).collect();
    let length = rng.i64(2 * HOUR..=24 * HOUR);
    let arrival = rng.i64(0..=WEEK - length);
    let order = [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap]
        [rng.usize(..4)];
    let request = ReservationRequest {
        arrival: Timestamp(arrival),
        deadline: Timestamp(arrival + length),
        order,
        stages,
        ..Default::default()
    };
    (format!("user{}", rng.u8(..100)).into(), request)
}
