//! A reservation's request, from flags or from a file.

use std::path::PathBuf;

use rota_model::config::PlanningAgent;
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Amount, Invalid, Name, Timestamp, invalid, text};
use serde::Deserialize;

use crate::offline::read_with;
use crate::output::parse_time;

#[derive(clap::Args)]
pub(super) struct RequestOptions {
    #[command(flatten)]
    stage: StageOptions,
    /// Not before this [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Timestamp>,
    /// The deadline, such as 06:00 or +2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    by: Option<Timestamp>,
    /// Repeat at this period, which must divide 24h
    #[arg(long, value_name = "PERIOD")]
    every: Option<Span>,
    #[arg(long, value_name = "NAME")]
    pool: Option<Name>,
    /// aligned, greedy-early or greedy-late
    #[arg(long, value_name = "NAME")]
    agent: Option<PlanningAgent>,
    /// A TOML file with several stages; see docs/reservations.md
    #[arg(long, value_name = "FILE", conflicts_with = "StageOptions")]
    file: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct StageOptions {
    /// For each container [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<Milli>,
    /// For each container
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "memory")]
    mem: Option<Mib>,
    /// For each container
    #[arg(long, value_name = "N")]
    gpus: Option<Milli>,
    /// How many containers [default: 1]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// How many of them must run together [default: 1]
    #[arg(long, value_name = "N")]
    gang: Option<u64>,
    /// How long each container is needed
    #[arg(long, value_name = "DURATION")]
    duration: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    from: Option<toml::Value>,
    #[serde(alias = "deadline")]
    by: Option<toml::Value>,
    every: Option<Span>,
    pool: Option<Name>,
    agent: Option<PlanningAgent>,
    #[serde(default)]
    order: StageOrder,
    #[serde(alias = "stage")]
    stages: Vec<StageOptions>,
}

impl RequestOptions {
    /// Flags win over the file, and the file over the request that is being updated.
    pub(super) fn over(
        self,
        old: Option<ReservationRequest>,
    ) -> Result<ReservationRequest, Invalid> {
        let mut request = old.unwrap_or_default();
        if let Some(path) = &self.file {
            request = read_with(path, |file| read_file(&text::decode(file), request))?;
        } else if request.stages.len() <= 1 {
            request.stages = vec![self.stage.over(request.stages.pop())?];
        } else if self.stage != StageOptions::default() {
            return Err(invalid!("the reservation has several stages; change them with --file"));
        }
        request.arrival = self.from.unwrap_or(request.arrival);
        request.deadline = self.by.unwrap_or(request.deadline);
        request.period = self.every.map(|period| period.0).or(request.period);
        (request.pool, request.agent) = (self.pool.or(request.pool), self.agent.or(request.agent));
        if request.deadline == Timestamp::default() {
            return Err(invalid!("there is no deadline; add --by TIME"));
        }
        Ok(request)
    }
}

impl StageOptions {
    fn over(&self, old: Option<Stage>) -> Result<Stage, Invalid> {
        let duration = self.duration.map(|it| it.0).or(old.map(|old| old.duration));
        let old = old.unwrap_or(Stage {
            container: Amount::cpus(1),
            count: self.gang.unwrap_or(1),
            gang: 1,
            ..Stage::default()
        });
        Ok(Stage {
            container: Amount {
                cpu_milli: self.cpus.map_or(old.container.cpu_milli, |it| it.0),
                memory_mib: self.mem.map_or(old.container.memory_mib, |it| it.0),
                gpu_milli: self.gpus.map_or(old.container.gpu_milli, |it| it.0),
            },
            count: self.count.unwrap_or(old.count),
            gang: self.gang.unwrap_or(old.gang),
            duration: duration.ok_or_else(|| {
                invalid!("there is no duration; say how long each container is needed")
            })?,
        })
    }
}

fn read_file(text: &str, old: ReservationRequest) -> Result<ReservationRequest, Invalid> {
    let file: File = toml::from_str(text).map_err(|error| invalid!("{error}"))?;
    // A time may be a string, or one of TOML's own.
    let time = |value: Option<toml::Value>| {
        value
            .map(|it| parse_time(&it.as_str().map_or_else(|| it.to_string(), str::to_owned)))
            .transpose()
    };
    Ok(ReservationRequest {
        arrival: time(file.from)?.unwrap_or(old.arrival),
        deadline: time(file.by)?.unwrap_or(old.deadline),
        order: file.order,
        stages: file.stages.iter().map(|stage| stage.over(None)).collect::<Result<_, _>>()?,
        period: file.every.map(|period| period.0).or(old.period),
        pool: file.pool.or(old.pool),
        agent: file.agent.or(old.agent),
        name: old.name,
    })
}
