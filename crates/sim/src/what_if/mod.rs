//! `rota what-if`: one question as JSON, answered by the code that a live cluster uses.

mod split;

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::config::{PlanningAgent, ReservationsConfig, SharingPolicy};
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::units::{Milli, Span};
use rota_model::{Amount, Invalid, Name, ReservationId, Run, Timeline, Timestamp, invalid, limits};
use rota_plan::{Plan, Reservation};
use rota_scheduler::shares::{Contender, Load};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use split::split;

fn parse<T: DeserializeOwned>(question: &str) -> Result<T, Invalid> {
    serde_json::from_str(question).map_err(|error| invalid!("{error}"))
}

/// A part that is left out is 0, or in a `max` no bound.
#[derive(Clone, Copy, Default, Deserialize)]
struct Size {
    cpus: Option<Milli>,
    memory_mib: Option<u64>,
    gpus: Option<Milli>,
}

impl Size {
    fn or(self, unset: u64) -> Amount {
        let milli = |part: Option<Milli>| part.map_or(unset, |it| it.0);
        Amount {
            cpu_milli: milli(self.cpus),
            memory_mib: self.memory_mib.unwrap_or(unset),
            gpu_milli: milli(self.gpus),
        }
    }
}

fn size_json(amount: Amount) -> Value {
    let mut size = json!({ "cpus": Milli(amount.cpu_milli), "memory_mib": amount.memory_mib });
    if amount.gpu_milli > 0 {
        size["gpus"] = json!(Milli(amount.gpu_milli));
    }
    size
}

pub fn shares(question: &str) -> Result<Value, Invalid> {
    #[derive(Deserialize)]
    struct Question {
        total: Size,
        pools: Vec<Pool>,
    }
    #[derive(Deserialize)]
    struct Pool {
        name: String,
        weight: Option<f64>,
        #[serde(default)]
        priority: i16,
        min: Option<Size>,
        max: Option<Size>,
        demand: Option<Size>,
    }
    let Question { total, mut pools } = parse(question)?;
    pools.sort_by(|a, b| a.name.cmp(&b.name));
    let claim = |(at, pool): (usize, &Pool)| {
        let (name, weight) = (&pool.name, pool.weight.unwrap_or(1.0));
        if !(0.0..=1e9).contains(&weight) || at > 0 && pools[at - 1].name == *name {
            return Err(invalid!(
                "pool {name:?} is listed twice, or its weight is not from 0 to a billion"
            ));
        }
        let find = |parent: &str| {
            pools
                .binary_search_by(|it| it.name.as_str().cmp(parent))
                .map_err(|_| invalid!("pool {name:?} has no parent; list {parent:?} too"))
        };
        let load = |size: Option<Size>, unset| Load::new(size.unwrap_or_default().or(unset), unset);
        let parent = name.rsplit_once('.').map(|(parent, _)| find(parent)).transpose()?;
        Ok(Contender {
            parent,
            weight,
            priority: pool.priority,
            min: load(pool.min, 0),
            max: load(pool.max, u64::MAX),
            demand: load(pool.demand, 0),
        })
    };
    let claims = pools.iter().enumerate().map(claim).collect::<Result<Vec<_>, _>>()?;
    let shares = rota_scheduler::shares::shares(Load::new(total.or(0), 0), &claims);
    Ok(pools
        .iter()
        .zip(shares)
        .map(|(pool, share)| (pool.name.clone(), size_json(share.amount())))
        .collect())
}

pub fn capacity(question: &str) -> Result<Value, Invalid> {
    Ok(parse::<crate::capacity::Question>(question)?
        .answer()
        .map_or_else(|problem| json!({ "error": problem }), |answer| json!(answer)))
}

/// Milliseconds that are far from overflow.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "u64")]
struct Millis(i64);

impl TryFrom<u64> for Millis {
    type Error = &'static str;

    fn try_from(millis: u64) -> Result<Self, Self::Error> {
        if millis < 1 << 48 { Ok(Self(millis as i64)) } else { Err("that time is too far ahead") }
    }
}

impl Millis {
    fn duration(self) -> Duration {
        Duration::from_millis(self.0 as u64)
    }
}

#[derive(Deserialize)]
struct Setting {
    capacity: Size,
    step_ms: Option<Millis>,
    agent: Option<PlanningAgent>,
    policy: Option<Policy>,
    enforcement_window_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct Policy {
    kind: SharingPolicy,
    window_ms: Option<Millis>,
    instant_max_percent: Option<u32>,
    average_max_percent: Option<u32>,
}

impl Setting {
    fn plan(&self) -> Result<Plan, Invalid> {
        let usual = ReservationsConfig::default();
        let (span, policy) = (|millis: Millis| Span(millis.duration()), self.policy.as_ref());
        let config = ReservationsConfig {
            step: self.step_ms.map_or(usual.step, span),
            agent: self.agent.unwrap_or(usual.agent),
            enforcement_window: self.enforcement_window_ms.map_or(usual.enforcement_window, span),
            policy: policy.map_or(usual.policy, |it| it.kind),
            window: policy.and_then(|it| it.window_ms).map_or(usual.window, span),
            instant_max_percent: policy.and_then(|it| it.instant_max_percent).unwrap_or(100),
            average_max_percent: policy.and_then(|it| it.average_max_percent).unwrap_or(100),
            ..usual
        };
        if config.step.0.is_zero() {
            return Err(invalid!("step_ms must be at least 1"));
        }
        Ok(Plan::new(config, self.capacity.or(0)))
    }
}

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    user: Name,
    start_ms: Millis,
    end_ms: Millis,
    #[serde(flatten)]
    size: Size,
}

impl Block {
    fn run(&self) -> Run {
        Run::new(
            self.start_ms.0..self.end_ms.0.max(self.start_ms.0),
            self.size.or(0).zip(Amount::ZERO, |it, _| it.min(1 << 42)),
        )
    }
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    user: Name,
    #[serde(default)]
    arrival_ms: Millis,
    deadline_ms: Millis,
    #[serde(default)]
    order: StageOrder,
    stages: Vec<RequestStage>,
    period_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct RequestStage {
    #[serde(flatten)]
    size: Size,
    count: u64,
    gang: Option<u64>,
    duration_ms: Millis,
}

impl From<&Request> for ReservationRequest {
    fn from(request: &Request) -> Self {
        let stage = |it: &RequestStage| Stage {
            container: it.size.or(0),
            count: it.count,
            gang: it.gang.unwrap_or(1),
            duration: it.duration_ms.duration(),
        };
        Self {
            arrival: Timestamp(request.arrival_ms.0),
            deadline: Timestamp(request.deadline_ms.0),
            order: request.order,
            stages: request.stages.iter().take(limits::STAGES + 1).map(stage).collect(),
            period: request.period_ms.map(Millis::duration),
            ..Self::default()
        }
    }
}

fn allocation_json(amounts: &Timeline) -> Value {
    let block = |run: Run| {
        let mut block = size_json(run.amount);
        (block["start_ms"], block["end_ms"]) = (run.start.into(), run.end.into());
        block
    };
    amounts.runs().map(block).collect()
}

pub fn reservation(question: &str) -> Result<Value, Invalid> {
    #[derive(Deserialize)]
    struct Question {
        #[serde(flatten)]
        setting: Setting,
        #[serde(default)]
        existing: Vec<Block>,
        request: Request,
    }
    let Question { setting, existing, request } = parse(question)?;
    let mut plan = setting.plan()?;
    for (block, id) in existing.iter().zip(0..) {
        let allocation = Timeline::from_iter([block.run()]).into();
        plan.insert(
            ReservationId(id),
            Reservation { user: block.user.clone(), allocation, ..Reservation::default() },
        );
    }
    // The plan's clock starts at the arrival, so that times since 1970 may be used too.
    let now = Timestamp(request.arrival_ms.0.min(request.deadline_ms.0));
    Ok(match plan.place(now, &request.user, &(&request).into(), &Timeline::new())? {
        Ok(allocation) => {
            json!({ "accepted": true, "allocation": allocation_json(&allocation.amounts) })
        }
        Err(refusal) => json!({ "accepted": false, "reason": refusal.reason }),
    })
}

pub fn replan(question: &str) -> Result<Value, Invalid> {
    #[derive(Deserialize)]
    struct Question {
        #[serde(flatten)]
        setting: Setting,
        #[serde(default)]
        now_ms: Millis,
        reservations: Vec<Booked>,
    }
    #[derive(Deserialize)]
    struct Booked {
        id: String,
        #[serde(default)]
        user: Name,
        #[serde(default)]
        accepted_ms: Millis,
        allocation: Vec<Block>,
        request: Option<Request>,
    }
    let Question { setting, now_ms, mut reservations } = parse(question)?;
    let mut plan = setting.plan()?;
    reservations.sort_by_key(|booked| booked.accepted_ms.0);
    for (Booked { user, accepted_ms, allocation, request, .. }, id) in reservations.iter().zip(0..)
    {
        let (allocation, request) = (
            allocation.iter().map(Block::run).collect::<Timeline>().into(),
            request.as_ref().map(Into::into),
        );
        plan.insert(
            ReservationId(id),
            Reservation {
                user: user.clone(),
                accepted_at: Timestamp(accepted_ms.0),
                request,
                allocation,
            },
        );
    }
    plan.check_repeats(plan.config().enforcement_window.0.as_millis() as i64, None)?;
    let outcome = plan.replan(Timestamp(now_ms.0));
    let (mut kept, mut dropped, mut moved) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (Booked { id: name, .. }, id) in reservations.iter().zip((0..).map(ReservationId)) {
        match plan.get(id) {
            Some(reservation) if outcome.moved.contains(&id) => {
                _ = moved.insert(name, allocation_json(&reservation.allocation.amounts))
            }
            Some(_) => kept.push(name),
            None => dropped.push(name),
        }
    }
    Ok(json!({ "kept": kept, "moved": moved, "dropped": dropped }))
}
