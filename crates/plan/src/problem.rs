//! A request that has been checked, and rounded to the plan's step.

use std::ops::Range;

use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::{Amount, Invalid, invalid, limits};

use crate::plan::Plan;
use crate::reservation::{Allocation, Piece};
use crate::time::{DAY, FURTHEST, millis, round_down, round_up};

/// What a search must find times for.
#[derive(Clone)]
pub(crate) struct Problem {
    /// From the arrival to the deadline.
    pub(crate) window: Range<i64>,
    pub(crate) step: i64,
    pub(crate) order: StageOrder,
    pub(crate) stages: Vec<Work>,
    pub(crate) period: Option<i64>,
}

/// One stage of a [`Problem`].
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// The stage's index in the request.
    pub(crate) stage: usize,
    /// The sum of one gang's containers.
    pub(crate) gang_amount: Amount,
    pub(crate) gangs: u64,
    pub(crate) duration: i64,
    /// The most of this stage that the nodes could hold at once.
    pub(crate) ceiling: Amount,
}

impl Problem {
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
        check_name_and_times(now, request)?;
        if period.is_some_and(|period| period == 0 || period % step != 0 || DAY % period != 0) {
            let step = plan.config.step;
            return Err(invalid!("the period must be whole steps of {step}, and divide 24h"));
        }

        let mut stages = Vec::with_capacity(request.stages.len());
        for (index, stage) in request.stages.iter().enumerate() {
            match Work::new(plan, stage, index, step) {
                Ok(work) => stages.push(work),
                Err(cause) if request.stages.len() == 1 => return Err(cause),
                Err(cause) => return Err(invalid!("stage {}: {cause}", index + 1)),
            }
        }
        let gangs = stages.iter().map(|work| work.gangs).fold(0, u64::saturating_add);
        if gangs > limits::RESERVED_GANGS {
            let most = limits::RESERVED_GANGS;
            return Err(invalid!("a reservation may have {most} gangs; use larger ones"));
        }

        let start = round_up(request.arrival.0.max(now), step);
        let end = round_down(request.deadline.0, step);
        Ok(Self { window: start..end, step, order: request.order, stages, period })
    }

    pub(crate) fn within(&self, window: Range<i64>) -> Self {
        Self { window, ..self.clone() }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self.order, StageOrder::Order | StageOrder::OrderNoGap)
    }

    pub(crate) fn window_length(&self) -> i64 {
        self.window.end - self.window.start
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

    /// Whether the window is long enough for the work, and no longer than the period.
    pub(crate) fn window_suits(&self) -> bool {
        let length = self.window_length();
        length >= self.least_length() && self.period.is_none_or(|period| length <= period)
    }

    /// The sets of stages of which one must be placed: each stage alone for `any`, else all of them.
    pub(crate) fn choices(&self) -> impl DoubleEndedIterator<Item = &[Work]> {
        let together = if self.order == StageOrder::Any { 1 } else { self.stages.len() };
        self.stages.chunks(together)
    }

    /// The same problem with time running backwards.
    pub(crate) fn mirrored(&self) -> Self {
        let stages = self.stages.iter().rev().copied().collect();
        Self { window: -self.window.end..-self.window.start, stages, ..*self }
    }
}

pub(crate) fn check_name_and_times(now: i64, request: &ReservationRequest) -> Result<(), Invalid> {
    if request.name.len() > limits::NAME_BYTES {
        return Err(invalid!("the name is past {} bytes; shorten it", limits::NAME_BYTES));
    }
    if request.deadline.0 < now {
        return Err(invalid!("the deadline, {}, has passed; give a later one", request.deadline));
    }
    if request.deadline.0.max(request.arrival.0) - now > FURTHEST {
        let days = limits::RESERVATION_DAYS;
        return Err(invalid!("a reservation may lie at most {days} days ahead"));
    }
    Ok(())
}

impl Work {
    fn new(plan: &Plan, stage: &Stage, index: usize, step: i64) -> Result<Self, Invalid> {
        let &Stage { container, count, gang, duration } = stage;
        if container.is_zero() || count == 0 || gang == 0 || millis(duration) == 0 {
            return Err(invalid!(
                "the size, the count, the gang and the duration must all be above zero"
            ));
        }
        if count % gang != 0 {
            return Err(invalid!("the count, {count}, is no multiple of the gang, {gang}"));
        }
        Ok(Self {
            stage: index,
            gang_amount: container.times(gang),
            gangs: count / gang,
            duration: round_up(millis(duration), step),
            ceiling: most_at_once(container, &plan.node_sizes),
        })
    }

    /// Adds `gangs` of this stage that begin at `start` to an allocation.
    pub(crate) fn add_to(&self, allocation: &mut Allocation, start: i64, gangs: u64) {
        let end = start + self.duration;
        allocation.amounts.add(start..end, self.gang_amount.times(gangs));
        allocation.pieces.push(Piece { stage: self.stage, start, end, gangs });
    }

    /// Whether one gang would fit in an empty plan.
    pub(crate) fn fits_at_all(&self, capacity: Amount) -> bool {
        self.gang_amount.fits_in(capacity.zip(self.ceiling, u64::min))
    }

    /// The room for this stage where `taken` is not the request's to use, and it holds `own`.
    #[inline]
    pub(crate) fn room(&self, capacity: Amount, taken: Amount, own: Amount) -> Amount {
        (capacity - taken).zip(self.ceiling, u64::min) - own
    }
}

/// The sum of as many containers as the nodes hold. A resource that they do not use is unbounded.
fn most_at_once(container: Amount, node_sizes: &[(Amount, u64)]) -> Amount {
    let copies =
        node_sizes.iter().map(|&(size, nodes)| container.copies_in(size).saturating_mul(nodes));
    let copies = copies.reduce(u64::saturating_add).unwrap_or(u64::MAX);
    container.zip(container.times(copies), |each, all| if each == 0 { u64::MAX } else { all })
}
