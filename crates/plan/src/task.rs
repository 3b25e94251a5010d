//! A request, checked and rounded to the plan's step.

use std::ops::Range;

use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::{Amount, Invalid, Run, Timeline, invalid, limits};
use serde::{Deserialize, Serialize};

use crate::{DAY, Plan, millis};

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) window: Range<i64>,
    pub(crate) step: i64,
    pub(crate) order: StageOrder,
    pub(crate) stages: Vec<Work>,
    pub(crate) period: Option<i64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// Its place in the request.
    pub(crate) stage: usize,
    pub(crate) gang: Amount,
    pub(crate) gangs: u64,
    pub(crate) duration: i64,
    /// The most of it that real nodes could hold at once.
    pub(crate) ceiling: Amount,
}

/// Some of one stage's gangs, which start together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) stage: usize,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) gangs: u64,
}

/// What a pass has placed so far.
#[derive(Default)]
pub(crate) struct Placed {
    pub(crate) amounts: Timeline,
    pub(crate) pieces: Vec<Piece>,
}

impl Placed {
    pub(crate) fn add(&mut self, work: &Work, start: i64, gangs: u64) {
        self.amounts.add(start..start + work.duration, work.gang.times(gangs));
        self.pieces.push(Piece { stage: work.stage, start, end: start + work.duration, gangs });
    }

    pub(crate) fn has_gap(&self) -> bool {
        self.amounts.runs().zip(self.amounts.runs().skip(1)).any(|(run, next)| run.end < next.start)
    }

    pub(crate) fn mirrored(&self) -> Self {
        let pieces = self.pieces.iter().map(|&it| Piece { start: -it.end, end: -it.start, ..it });
        Self { amounts: mirrored(&self.amounts), pieces: pieces.collect() }
    }
}

/// With time running backwards.
pub(crate) fn mirrored(amounts: &Timeline) -> Timeline {
    let runs = amounts.cover(amounts.span().unwrap_or_default()).rev();
    Timeline::from_cover(runs.map(|run| Run::new(-run.end..-run.start, run.amount)))
}

impl Task {
    pub(crate) fn new(
        plan: &Plan,
        now: i64,
        request: &ReservationRequest,
    ) -> Result<Self, Invalid> {
        let step = millis(plan.config.step.0).max(1);
        let period = request.period.map(millis);
        if request.stages.is_empty() || request.stages.len() > limits::STAGES {
            return Err(invalid!("a reservation has from 1 to {} stages", limits::STAGES));
        }
        if request.name.len() > limits::NAME_BYTES {
            return Err(invalid!("the name is past {} bytes; shorten it", limits::NAME_BYTES));
        }
        if request.deadline.0 < now {
            return Err(invalid!(
                "the deadline, {}, has passed; give a later one",
                request.deadline
            ));
        }
        let days = limits::RESERVATION_DAYS;
        if request.deadline.0.max(request.arrival.0) - now > days * DAY {
            return Err(invalid!("a reservation may lie at most {days} days ahead"));
        }
        if period.is_some_and(|period| period == 0 || period % step != 0 || DAY % period != 0) {
            return Err(invalid!(
                "the period must be whole steps of {}, and divide 24h",
                plan.config.step
            ));
        }
        let work = |(stage, at): (&Stage, usize)| {
            Work::new(plan, stage, at, step).map_err(|cause| match request.stages.len() {
                1 => cause,
                _ => invalid!("stage {}: {cause}", at + 1),
            })
        };
        let stages = request.stages.iter().zip(0..).map(work).collect::<Result<Vec<_>, _>>()?;
        if stages.iter().fold(0, |sum: u64, work| sum.saturating_add(work.gangs))
            > limits::RESERVED_GANGS
        {
            return Err(invalid!(
                "a reservation may have {} gangs; use larger ones",
                limits::RESERVED_GANGS
            ));
        }
        let window =
            round_up(request.arrival.0.max(now), step)..request.deadline.0.div_euclid(step) * step;
        Ok(Self { window, step, order: request.order, stages, period })
    }

    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self.order, StageOrder::Order | StageOrder::OrderNoGap)
    }

    /// The shortest window that could hold it.
    pub(crate) fn least_length(&self) -> i64 {
        let durations = self.stages.iter().map(|work| work.duration);
        match self.order {
            StageOrder::Any => durations.min().unwrap_or(0),
            StageOrder::All => durations.max().unwrap_or(0),
            StageOrder::Order | StageOrder::OrderNoGap => durations.sum(),
        }
    }

    /// The sets of stages of which one must be placed, in the order in which to try them.
    pub(crate) fn choices(&self) -> impl Iterator<Item = &[Work]> {
        self.stages.chunks(if self.order == StageOrder::Any { 1 } else { self.stages.len() })
    }

    pub(crate) fn mirrored(&self) -> Self {
        let stages = self.stages.iter().rev().copied().collect();
        Self { window: -self.window.end..-self.window.start, stages, ..*self }
    }
}

impl Work {
    fn new(plan: &Plan, stage: &Stage, at: usize, step: i64) -> Result<Self, Invalid> {
        let &Stage { container, count, gang, duration } = stage;
        if container.is_zero() || count == 0 || gang == 0 || millis(duration) == 0 {
            return Err(invalid!(
                "the size, the count, the gang and the duration must all be above zero"
            ));
        }
        if count % gang != 0 {
            return Err(invalid!("the count, {count}, is no multiple of the gang, {gang}"));
        }
        let on_nodes =
            plan.nodes.iter().map(|&(node, nodes)| container.copies_in(node).saturating_mul(nodes));
        let at_once = on_nodes.reduce(u64::saturating_add).unwrap_or(u64::MAX);
        let ceiling = container
            .zip(container.times(at_once), |each, all| if each == 0 { u64::MAX } else { all });
        let duration = round_up(millis(duration), step);
        Ok(Self { stage: at, gang: container.times(gang), gangs: count / gang, duration, ceiling })
    }
}

pub(crate) fn round_up(time: i64, step: i64) -> i64 {
    (time + step - 1).div_euclid(step) * step
}
