//! A reservation's request, from flags or from a file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rota_model::config::PlanningAgent;
use rota_model::node::TRUST_LABEL;
use rota_model::reservation::{Constraints, IdOrName, ReservationRequest, Stage, StageOrder};
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Amount, Invalid, Name, Timestamp, invalid, text};
use rota_submit::{key_and_value, parse_time};
use serde::{Deserialize, Deserializer};

use crate::input::read_with;

// What a reservation asks for.
#[derive(clap::Args)]
pub(super) struct RequestOptions {
    #[command(flatten)]
    stage: StageOptions,
    /// A name that can stand for its id
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The earliest start [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Timestamp>,
    /// The deadline, such as 06:00 or +2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    by: Option<Timestamp>,
    /// Repeat at this period, which must divide 24h
    #[arg(long, value_name = "PERIOD")]
    every: Option<Span>,
    /// The pool to book in
    #[arg(long, value_name = "NAME")]
    pool: Option<Name>,
    /// How its times are chosen: aligned, greedy-early or greedy-late
    #[arg(long, value_name = "NAME")]
    agent: Option<PlanningAgent>,
    /// A TOML file with several stages; see docs/reservations.md
    #[arg(long, value_name = "FILE", conflicts_with = "StageOptions")]
    file: Option<PathBuf>,
}

// One stage, in flags or in a `[[stages]]` table.
#[derive(clap::Args, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct StageOptions {
    /// CPUs for each container, which is one piece of reserved room on one node [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<Milli>,
    /// Memory for each container
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "memory")]
    mem: Option<Mib>,
    /// GPUs for each container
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
    /// A named resource for each container
    #[arg(long, value_name = "NAME=N", value_parser = key_and_value::<u64>)]
    #[serde(default, alias = "resources", deserialize_with = "pairs")]
    resource: Vec<(Name, u64)>,
    /// Only nodes with this label
    #[arg(long, value_name = "K=V", value_parser = key_and_value::<Name>)]
    #[serde(default, deserialize_with = "pairs")]
    require: Vec<(Name, Name)>,
    /// Never these nodes or racks
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    #[serde(default)]
    exclude: Vec<Name>,
}

/// The file that `--file` names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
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
        let old_name = request.name.clone();
        if let Some(path) = &self.file {
            request = read_with(path, |file| read_file(&text::decode(file), request))?;
        } else if request.stages.len() <= 1 {
            request.stages = vec![self.stage.over(request.stages.pop())?];
            request.constraints = vec![self.stage.constraints_over(request.constraints.pop())];
        } else if self.stage != StageOptions::default() {
            return Err(invalid!("the reservation has several stages; change them with --file"));
        }
        request.arrival = self.from.unwrap_or(request.arrival);
        request.deadline = self.by.unwrap_or(request.deadline);
        request.period = self.every.map(|period| period.0).or(request.period);
        request.pool = self.pool.or(request.pool);
        request.agent = self.agent.or(request.agent);
        request.name = self.name.unwrap_or(request.name);
        if is_renamed_to_a_number(&request.name, &old_name) {
            return Err(invalid!("a name that is a number would be taken for an id; add a letter"));
        }
        if request.deadline == Timestamp::default() {
            return Err(invalid!("there is no deadline; add --by TIME"));
        }
        Ok(request)
    }
}

fn is_renamed_to_a_number(name: &str, old_name: &str) -> bool {
    name != old_name && matches!(name.parse(), Ok(IdOrName::Id(_)))
}

/// Reads a TOML table as the pairs that a repeated flag gives.
fn pairs<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    table: D,
) -> Result<Vec<(Name, T)>, D::Error> {
    Ok(BTreeMap::deserialize(table)?.into_iter().collect())
}

impl StageOptions {
    /// Each of these options that is given replaces all that the stage had of its kind.
    fn constraints_over(&self, old: Option<Constraints>) -> Constraints {
        let mut constraints = old.unwrap_or_default();
        if !self.resource.is_empty() {
            constraints.named = self.resource.iter().cloned().collect();
        }
        if !self.require.is_empty() {
            constraints.require.retain(|key, _| key == TRUST_LABEL);
            constraints.require.extend(self.require.iter().cloned());
        }
        if !self.exclude.is_empty() {
            constraints.exclude = self.exclude.clone();
        }
        constraints
    }

    /// These options win over the stage that is being updated.
    fn over(&self, old: Option<Stage>) -> Result<Stage, Invalid> {
        let duration = self.duration.map(|span| span.0).or(old.map(|old| old.duration));
        let Some(duration) = duration else {
            return Err(invalid!("there is no duration; say how long each container is needed"));
        };
        let one_gang = self.gang.unwrap_or(1);
        let old =
            old.unwrap_or(Stage { container: Amount::cpus(1), count: one_gang, gang: 1, duration });
        let container = Amount {
            cpu_milli: self.cpus.map_or(old.container.cpu_milli, |cpus| cpus.0),
            memory_mib: self.mem.map_or(old.container.memory_mib, |memory| memory.0),
            gpu_milli: self.gpus.map_or(old.container.gpu_milli, |gpus| gpus.0),
        };
        let count = self.count.unwrap_or(old.count);
        Ok(Stage { container, count, gang: self.gang.unwrap_or(old.gang), duration })
    }
}

fn read_file(text: &str, old: ReservationRequest) -> Result<ReservationRequest, Invalid> {
    let file: File = toml::from_str(text).map_err(|error| invalid!("{error}"))?;
    Ok(ReservationRequest {
        arrival: file.from.map(read_time).transpose()?.unwrap_or(old.arrival),
        deadline: file.by.map(read_time).transpose()?.unwrap_or(old.deadline),
        order: file.order,
        stages: file.stages.iter().map(|stage| stage.over(None)).collect::<Result<_, _>>()?,
        period: file.every.map(|period| period.0).or(old.period),
        pool: file.pool.or(old.pool),
        agent: file.agent.or(old.agent),
        name: file.name.unwrap_or(old.name),
        constraints: file.stages.iter().map(|stage| stage.constraints_over(None)).collect(),
        purpose: old.purpose,
    })
}

/// A time may be a string, or one of TOML's own.
fn read_time(value: toml::Value) -> Result<Timestamp, Invalid> {
    match value {
        toml::Value::String(text) => parse_time(&text),
        other => parse_time(&other.to_string()),
    }
}
