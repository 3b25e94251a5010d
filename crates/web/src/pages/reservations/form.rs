//! The fields of a request for room, and the request that they make.

use maud::{Markup, html};
use rota_model::reservation::{ReservationRequest, Stage};
use rota_model::units::{MILLI_PER_UNIT, Mib, Milli, Span};
use rota_model::{Amount, Invalid, Timestamp};
use serde::{Deserialize, Serialize};

use crate::pages::kit::Viewer;
use crate::pages::kit::form::{field, filled, optional, pairs, required, typed, words};

/// The form as it was typed, so that it can be shown again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    name: String,
    cpus: String,
    memory: String,
    gpus: String,
    count: String,
    gang: String,
    duration: String,
    require: String,
    pub(super) from: String,
    pub(super) by: String,
    every: String,
    pool: String,
}

/// The form has fields for one stage. A request with several keeps them as they are.
fn has_several_stages(request: &ReservationRequest) -> bool {
    request.stages.len() > 1
}

impl Form {
    /// The form for changing a request.
    pub(super) fn of(request: &ReservationRequest, viewer: &Viewer) -> Self {
        let stage = request.stages.first().copied().unwrap_or_default();
        let Amount { cpu_milli, memory_mib, gpu_milli } = stage.container;
        let labels =
            request.constraints.iter().take(1).flat_map(|constraints| &constraints.require);
        let labels = labels.filter(|(name, _)| !is_own_label(name));
        let labels: Vec<_> = labels.map(|(name, value)| format!("{name}={value}")).collect();
        let is_ahead = request.arrival > viewer.now();
        Self {
            name: request.name.clone(),
            cpus: Milli(cpu_milli).to_string(),
            memory: typed((memory_mib > 0).then_some(Mib(memory_mib))),
            gpus: typed((gpu_milli > 0).then_some(Milli(gpu_milli))),
            count: stage.count.to_string(),
            gang: stage.gang.to_string(),
            duration: Span(stage.duration).to_string(),
            require: labels.join(", "),
            from: if is_ahead { viewer.typed_time(request.arrival) } else { "now".to_owned() },
            by: viewer.typed_time(request.deadline),
            every: typed(request.period.map(Span)),
            pool: typed(request.pool.as_ref()),
        }
    }

    /// `old` gives all that the form has no field for.
    pub(super) fn to_request(
        &self,
        old: &ReservationRequest,
        viewer: &Viewer,
    ) -> Result<ReservationRequest, Invalid> {
        let mut request = ReservationRequest {
            name: self.name.trim().to_owned(),
            arrival: match filled(&self.from) {
                Some(from) => viewer.edited_time(from, old.arrival)?,
                None => Timestamp::default(),
            },
            deadline: viewer.edited_time(&self.by, old.deadline)?,
            period: optional::<Span>("Repeat every", &self.every)?.map(|period| period.0),
            pool: optional("Pool", &self.pool)?,
            ..old.clone()
        };
        if !has_several_stages(old) {
            request.stages = vec![self.to_stage()?];
            request.constraints.resize_with(1, Default::default);
            let labels = &mut request.constraints[0].require;
            labels.retain(|name, _| is_own_label(name));
            for (name, value) in pairs("Node labels", words(&self.require))? {
                labels.insert(name.into(), value.into());
            }
        }
        Ok(request)
    }

    fn to_stage(&self) -> Result<Stage, Invalid> {
        let container = Amount {
            cpu_milli: optional("CPUs each", &self.cpus)?.unwrap_or(Milli(MILLI_PER_UNIT)).0,
            memory_mib: optional("Memory each", &self.memory)?.unwrap_or(Mib(0)).0,
            gpu_milli: optional("GPUs each", &self.gpus)?.unwrap_or(Milli(0)).0,
        };
        Ok(Stage {
            container,
            count: optional("How many", &self.count)?.unwrap_or(1),
            gang: optional("Together", &self.gang)?.unwrap_or(1),
            duration: required::<Span>("For how long", &self.duration)?.0,
        })
    }

    pub(super) fn fields(&self, old: &ReservationRequest, viewer: &Viewer) -> Markup {
        let by_hint = format!("Such as +6h or 06:00, in {}", viewer.zone_name());
        html! {
            (field("Name", "name", &self.name).hint("Jobs can use it for the id"))
            @if has_several_stages(old) {
                p.whole { "Its " (old.stages.len()) " stages stay as they are." }
            } @else {
                (field("How many", "count", &self.count).hint("Containers; 1 if empty"))
                (field("Together", "gang", &self.gang).hint("That must start at once"))
                (field("CPUs each", "cpus", &self.cpus).hint("1 if empty"))
                (field("Memory each", "memory", &self.memory).hint("Such as 4G"))
                (field("GPUs each", "gpus", &self.gpus))
                (field("Node labels", "require", &self.require).hint("Such as gpu=a100"))
                (field("For how long", "duration", &self.duration).required().hint("Such as 1h30m"))
            }
            (field("Not before", "from", &self.from).hint("Any time, if empty"))
            (field("Done by", "by", &self.by).required().hint(&by_hint))
            (field("Repeat every", "every", &self.every).hint("Such as 24h; once if empty"))
            (field("Pool", "pool", &self.pool).hint("If it has a plan of its own"))
        }
    }
}

/// The manager adds this one, to keep a reservation to nodes that take its owner's work.
fn is_own_label(name: &str) -> bool {
    name == rota_model::node::TRUST_LABEL
}
