//! Would a reservation be accepted, and what would a plan do if it lost capacity?

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::config::{PlanningAgent, ReservationsConfig, SharingPolicy};
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::units::Span;
use rota_model::{Amount, Invalid, Name, ReservationId, Run, Timeline, Timestamp, invalid, limits};
use rota_plan::{Plan, Reservation};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::what_if::json::{Size, parse, size_json};

/// Times, and the sizes of blocks, stay below these so that no sum of them overflows.
const TIME_BOUND_MS: u64 = 1 << 48;
const LARGEST_BLOCK: Amount = Amount::from_array([1 << 42; 3]);

/// A quota that is left out lets a user have everything.
const NO_QUOTA_PERCENT: u32 = 100;

#[derive(Deserialize)]
struct ReservationQuestion {
    #[serde(flatten)]
    settings: Settings,
    #[serde(default)]
    existing: Vec<Block>,
    request: GivenRequest,
}

/// Whether the request is `accepted`, and then its `allocation`, or else the `reason`.
pub fn reservation(question: &str) -> Result<Value, Invalid> {
    let ReservationQuestion { settings, existing, request } = parse(question)?;
    let mut plan = settings.empty_plan()?;
    for (block, id) in existing.iter().zip(ids()) {
        let allocation = Timeline::from_iter([block.run()]).into();
        plan.insert(id, Reservation { user: block.user.clone(), allocation, ..Default::default() });
    }
    // The plan's clock starts at the arrival, so that times since 1970 may be used too.
    let now = Timestamp(request.arrival_ms.0.min(request.deadline_ms.0));
    Ok(match plan.place(now, &request.user, &request.to_request(), &Timeline::new())? {
        Ok(allocation) => {
            json!({ "accepted": true, "allocation": blocks_json(&allocation.amounts) })
        }
        Err(refusal) => json!({ "accepted": false, "reason": refusal.reason }),
    })
}

#[derive(Deserialize)]
struct ReplanQuestion {
    #[serde(flatten)]
    settings: Settings,
    #[serde(default)]
    now_ms: Millis,
    reservations: Vec<GivenReservation>,
}

/// Which of the reservations are `kept`, `moved` and `dropped`.
pub fn replan(question: &str) -> Result<Value, Invalid> {
    let ReplanQuestion { settings, now_ms, mut reservations } = parse(question)?;
    let mut plan = settings.empty_plan()?;
    reservations.sort_by_key(|given| given.accepted_ms.0);
    for (given, id) in reservations.iter().zip(ids()) {
        plan.insert(id, given.to_reservation());
    }
    plan.check_repeats(plan.config().enforcement_window.0.as_millis() as i64, None)?;
    let outcome = plan.replan(Timestamp(now_ms.0));

    let mut kept = Vec::new();
    let mut moved = BTreeMap::new();
    let mut dropped = Vec::new();
    for (given, id) in reservations.iter().zip(ids()) {
        match plan.get(id) {
            Some(reservation) if outcome.moved.contains(&id) => {
                moved.insert(&given.id, blocks_json(&reservation.allocation.amounts));
            }
            Some(_) => kept.push(&given.id),
            None => dropped.push(&given.id),
        }
    }
    Ok(json!({ "kept": kept, "moved": moved, "dropped": dropped }))
}

/// The ids that a question's reservations get, in their order.
fn ids() -> impl Iterator<Item = ReservationId> {
    (0..).map(ReservationId)
}

fn blocks_json(amounts: &Timeline) -> Value {
    let block = |run: Run| {
        let mut block = size_json(run.amount);
        block["start_ms"] = run.start.into();
        block["end_ms"] = run.end.into();
        block
    };
    amounts.runs().map(block).collect()
}

/// A time, or a length of time, in milliseconds.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "u64")]
struct Millis(i64);

impl TryFrom<u64> for Millis {
    type Error = &'static str;

    fn try_from(millis: u64) -> Result<Self, Self::Error> {
        if millis >= TIME_BOUND_MS {
            return Err("that time is too far ahead");
        }
        Ok(Self(millis as i64))
    }
}

impl Millis {
    fn duration(self) -> Duration {
        Duration::from_millis(self.0 as u64)
    }

    fn span(self) -> Span {
        Span(self.duration())
    }
}

/// The plan's capacity and configuration.
#[derive(Deserialize)]
struct Settings {
    capacity: Size,
    step_ms: Option<Millis>,
    agent: Option<PlanningAgent>,
    policy: Option<GivenPolicy>,
    enforcement_window_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct GivenPolicy {
    kind: SharingPolicy,
    window_ms: Option<Millis>,
    instant_max_percent: Option<u32>,
    average_max_percent: Option<u32>,
}

impl Settings {
    fn empty_plan(&self) -> Result<Plan, Invalid> {
        let usual = ReservationsConfig::default();
        let policy = self.policy.as_ref();
        let instant_max_percent = policy.and_then(|policy| policy.instant_max_percent);
        let average_max_percent = policy.and_then(|policy| policy.average_max_percent);
        let config = ReservationsConfig {
            step: self.step_ms.map_or(usual.step, Millis::span),
            agent: self.agent.unwrap_or(usual.agent),
            enforcement_window: self
                .enforcement_window_ms
                .map_or(usual.enforcement_window, Millis::span),
            policy: policy.map_or(usual.policy, |policy| policy.kind),
            window: policy.and_then(|policy| policy.window_ms).map_or(usual.window, Millis::span),
            instant_max_percent: instant_max_percent.unwrap_or(NO_QUOTA_PERCENT),
            average_max_percent: average_max_percent.unwrap_or(NO_QUOTA_PERCENT),
            ..usual
        };
        if config.step.0.is_zero() {
            return Err(invalid!("step_ms must be at least 1"));
        }
        Ok(Plan::new(config, self.capacity.amount()))
    }
}

/// An amount that is booked from one time to another.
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
        let start = self.start_ms.0;
        let end = self.end_ms.0.max(start);
        Run::new(start..end, self.size.amount().zip(LARGEST_BLOCK, u64::min))
    }
}

#[derive(Deserialize)]
struct GivenReservation {
    id: String,
    #[serde(default)]
    user: Name,
    #[serde(default)]
    accepted_ms: Millis,
    allocation: Vec<Block>,
    request: Option<GivenRequest>,
}

impl GivenReservation {
    fn to_reservation(&self) -> Reservation {
        Reservation {
            user: self.user.clone(),
            accepted_at: Timestamp(self.accepted_ms.0),
            request: self.request.as_ref().map(GivenRequest::to_request),
            allocation: self.allocation.iter().map(Block::run).collect::<Timeline>().into(),
        }
    }
}

#[derive(Deserialize)]
struct GivenRequest {
    #[serde(default)]
    user: Name,
    #[serde(default)]
    arrival_ms: Millis,
    deadline_ms: Millis,
    #[serde(default)]
    order: StageOrder,
    stages: Vec<GivenStage>,
    period_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct GivenStage {
    #[serde(flatten)]
    size: Size,
    count: u64,
    gang: Option<u64>,
    duration_ms: Millis,
}

impl GivenRequest {
    fn to_request(&self) -> ReservationRequest {
        let stage = |given: &GivenStage| Stage {
            container: given.size.amount(),
            count: given.count,
            gang: given.gang.unwrap_or(1),
            duration: given.duration_ms.duration(),
        };
        ReservationRequest {
            arrival: Timestamp(self.arrival_ms.0),
            deadline: Timestamp(self.deadline_ms.0),
            order: self.order,
            // One stage too many is enough for the plan to refuse the request.
            stages: self.stages.iter().take(limits::STAGES + 1).map(stage).collect(),
            period: self.period_ms.map(Millis::duration),
            ..ReservationRequest::default()
        }
    }
}
