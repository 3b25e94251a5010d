//! Finding a place for a request, or the reason why there is none.

use std::borrow::Cow;
use std::ops::Range;

use rota_model::config::{PlanningAgent, SharingPolicy};
use rota_model::reservation::{RefusalReason, ReservationRequest, StageOrder};
use rota_model::units::Span;
use rota_model::{Amount, Invalid, Name, Run, Timeline, Timestamp, limits};
use serde::{Deserialize, Serialize};

use crate::aligned::Aligned;
use crate::greedy::Sweep;
use crate::profile::Profile;
use crate::quota::AverageQuota;
use crate::task::{Piece, Placed, Task, mirrored};
use crate::{DAY, Plan, millis, repeats};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// With a period, the first repeat.
    pub amounts: Timeline,
    pub(crate) pieces: Vec<Piece>,
}

impl From<Timeline> for Allocation {
    fn from(amounts: Timeline) -> Self {
        Self { amounts, pieces: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: RefusalReason,
    pub message: String,
    /// The first deadline that would be accepted.
    pub earliest_deadline: Option<Timestamp>,
}

/// One search for one user.
#[derive(Clone, Copy)]
struct Search<'a> {
    plan: &'a Plan,
    user: &'a Name,
    pinned: &'a Timeline,
    agent: PlanningAgent,
    /// Each is a percentage, if it binds.
    instant_quota: Option<u32>,
    average_quota: Option<u32>,
}

impl Plan {
    /// Changes nothing. `pinned` is room that the plan cannot count on, though it has not booked it.
    pub fn place(
        &self,
        now: Timestamp,
        user: &Name,
        request: &ReservationRequest,
        pinned: &Timeline,
    ) -> Result<Result<Allocation, Refusal>, Invalid> {
        let task = Task::new(self, now.0, request)?;
        let horizon = self.settled_from(task.window.end).saturating_sub(task.window.start);
        self.check_repeats(horizon.saturating_add(2 * millis(self.config.window.0)), task.period)?;
        let quota = |percent| {
            (self.config.policy == SharingPolicy::CapacityOverTime && percent < 100)
                .then_some(percent)
        };
        let search = Search {
            plan: self,
            user,
            pinned,
            agent: request.agent.unwrap_or(self.config.agent),
            instant_quota: quota(self.config.instant_max_percent),
            average_quota: quota(self.config.average_max_percent),
        };
        Ok(match search.run(&task) {
            Some(Placed { amounts, pieces }) => Ok(Allocation { amounts, pieces }),
            None => Err(search.refusal(now.0, &task)),
        })
    }
}

impl Search<'_> {
    fn run(&self, task: &Task) -> Option<Placed> {
        if !window_suits(task) {
            return None;
        }
        let (plan, capacity) = (self.plan, self.plan.capacity);
        let window = millis(plan.config.window.0);
        let reach = self.reach(task, window);
        let booked = self
            .average_quota
            .map(|_| plan.user_load_in(self.user, reach.start - window..reach.end + window));
        let quota = booked
            .as_ref()
            .zip(self.average_quota)
            .map(|(it, percent)| AverageQuota::new(it, capacity, percent, window));
        let accept = |placed: &Placed| {
            !(task.order == StageOrder::OrderNoGap && placed.has_gap())
                && quota.as_ref().is_none_or(|it| {
                    it.allows(&repeats(&placed.amounts, task.period, reach.clone()).collect())
                })
        };

        // Most requests find a place in the plan's own sums, and copy none of it.
        let taken = std::cell::LazyCell::new(|| self.taken(task));
        let aligned = || {
            let is_plain =
                plan.periodic.is_empty() && task.period.is_none() && self.instant_quota.is_none();
            let own = |amounts: &Timeline| Cow::Owned(Profile::new(capacity, amounts));
            let load = if plan.periodic.is_empty() {
                Cow::Borrowed(&plan.load)
            } else {
                own(&plan.load_in(task.window.clone()))
            };
            let is_pinned = !self.pinned.peak(task.window.clone()).is_zero();
            let taken = if is_plain && !is_pinned { Cow::Borrowed(&*load) } else { own(&taken) };
            Aligned { capacity, load: &load, taken: &taken }.run(task, &accept)
        };
        // A first pass that succeeds near its own edge would do just the same in the whole window.
        let (Range { start, end }, near) = (task.window.clone(), 2 * task.least_length());
        let part = |window| {
            (task.order != StageOrder::Any && near < end - start)
                .then(|| Task { window, ..task.clone() })
        };
        let early = || {
            let first = |task: Task| {
                Sweep { task: &task, capacity, taken: &self.taken(&task), accept: &accept }
                    .first_pass()
            };
            part(start..start + near)
                .and_then(first)
                .or_else(|| Sweep { task, capacity, taken: &taken, accept: &accept }.run())
        };
        let late = || {
            let accept = &|placed: &Placed| accept(&placed.mirrored());
            let first = |task: Task| {
                Sweep {
                    task: &task.mirrored(),
                    capacity,
                    taken: &mirrored(&self.taken(&task)),
                    accept,
                }
                .first_pass()
            };
            let whole = || {
                Sweep { task: &task.mirrored(), capacity, taken: &mirrored(&taken), accept }.run()
            };
            Some(part(end - near..end).and_then(first).or_else(whole)?.mirrored())
        };
        match self.agent {
            PlanningAgent::Aligned => aligned().or_else(late).or_else(early),
            PlanningAgent::GreedyEarly => early().or_else(late),
            PlanningAgent::GreedyLate => late().or_else(early),
        }
    }

    /// The window, or with a period every repeat that can differ from the ones before it.
    fn reach(&self, task: &Task, margin: i64) -> Range<i64> {
        let pinned_until = self
            .pinned
            .span()
            .map_or(0, |span| span.end.min(task.window.end + limits::RESERVATION_DAYS * DAY));
        let settled = || self.plan.settled_from(task.window.end.max(pinned_until));
        task.window.start
            ..task
                .period
                .map_or(task.window.end, |_| settled() + margin + 2 * self.plan.cycle(task.period))
    }

    /// What the request may not use at each instant of its window: with a period, in any repeat.
    fn taken(&self, task: &Task) -> Timeline {
        let (plan, reach) = (self.plan, self.reach(task, 0));
        let mut taken = plan.load_in(reach.clone());
        if !self.pinned.is_empty() {
            taken = taken.runs().chain(self.pinned.cover(reach.clone())).collect();
        }
        if let Some(percent) = self.instant_quota {
            let withheld = plan.capacity.zip(Amount::ZERO, |all, _| {
                all - (u128::from(all) * u128::from(percent) / 100) as u64
            });
            let own = plan.user_load_in(self.user, reach.clone());
            let runs = own.cover(reach.clone()).flat_map(|mine| {
                taken.cover(mine.span()).map(move |run| Run {
                    amount: run.amount.zip(mine.amount + withheld, u64::max),
                    ..run
                })
            });
            taken = runs.collect();
        }
        match task.period {
            Some(period) => folded(&taken, task.window.start, period),
            None => taken,
        }
    }

    fn refusal(&self, now: i64, task: &Task) -> Refusal {
        let fits = |instant_quota, average_quota| {
            Self { instant_quota, average_quota, ..*self }.run(task).is_some()
        };
        let has_quota = self.instant_quota.or(self.average_quota).is_some();
        let config = &self.plan.config;
        let (reason, message) = match () {
            () if !window_suits(task) => (RefusalReason::Window, describe_window(task)),
            () if !has_quota || !fits(None, None) => {
                (RefusalReason::Capacity, self.describe_capacity(task))
            }
            () if self.average_quota.is_none() || !fits(self.instant_quota, None) => {
                let percent = config.instant_max_percent;
                (
                    RefusalReason::InstantQuota,
                    format!("one user may hold at most {percent}% of the plan at any instant"),
                )
            }
            () => {
                let (percent, window) = (config.average_max_percent, config.window);
                (
                    RefusalReason::AverageQuota,
                    format!("one user may hold at most {percent}% of the plan over any {window}"),
                )
            }
        };
        Refusal {
            reason,
            message,
            earliest_deadline: self.earliest_deadline(now, task).map(Timestamp),
        }
    }

    /// The end of the earliest placement. The window doubles, so a near answer is found cheaply.
    fn earliest_deadline(&self, now: i64, task: &Task) -> Option<i64> {
        let start = task.window.start;
        let furthest =
            task.period.map_or(now + limits::RESERVATION_DAYS * DAY, |period| start + period);
        let one_by_one = task.stages.iter().fold(0, |sum: i64, it| {
            sum.saturating_add(it.duration.saturating_mul(it.gangs as i64))
        });
        let pinned_until = self.pinned.span().map_or(start, |span| span.end);
        let margin =
            millis(self.plan.config.window.0) + self.plan.cycle(task.period) + task.least_length();
        let hopeless = self
            .plan
            .settled_from(start.max(pinned_until))
            .saturating_add(one_by_one)
            .saturating_add(margin);
        let last = furthest.min(hopeless).div_euclid(task.step) * task.step;
        let mut length = (task.window.end - start).max(task.least_length());
        loop {
            length = length.saturating_mul(2);
            let window = start..start.saturating_add(length).min(last);
            let early = Self { agent: PlanningAgent::GreedyEarly, ..*self };
            match early.run(&Task { window: window.clone(), ..task.clone() }) {
                Some(placed) => return placed.amounts.span().map(|span| span.end),
                None if window.end >= last => return None,
                None => {}
            }
        }
    }

    fn describe_capacity(&self, task: &Task) -> String {
        let capacity = self.plan.capacity;
        let too_large = task
            .stages
            .iter()
            .find(|work| !work.gang.fits_in(capacity.zip(work.ceiling, u64::min)));
        match too_large.filter(|_| task.order != StageOrder::Any || task.stages.len() == 1) {
            Some(work) if work.gang.fits_in(capacity) => {
                format!("{} at once fits in the cluster's total, but not on its nodes", work.gang)
            }
            Some(work) => format!("it needs {} at once, and the plan has {capacity}", work.gang),
            None => "there is not enough room before the deadline".to_owned(),
        }
    }
}

fn window_suits(task: &Task) -> bool {
    let length = task.window.end - task.window.start;
    length >= task.least_length() && task.period.is_none_or(|period| length <= period)
}

fn describe_window(task: &Task) -> String {
    let span = |millis: i64| Span(std::time::Duration::from_millis(millis.max(0) as u64));
    let length = task.window.end - task.window.start;
    match task.period.filter(|&period| length > period) {
        Some(period) => {
            format!("the window, {}, is longer than the period, {}", span(length), span(period))
        }
        None => format!(
            "the work takes at least {}, and the window is {}",
            span(task.least_length()),
            span(length)
        ),
    }
}

/// The most of `amounts` over all repeats of each instant of the first period from `origin`.
fn folded(amounts: &Timeline, origin: i64, period: i64) -> Timeline {
    let mut folded = Timeline::new();
    for run in amounts.runs() {
        let start = origin + (run.start - origin).rem_euclid(period);
        let end = start + (run.end - run.start).min(period);
        for span in [start..end.min(origin + period), origin..end - period] {
            folded.update(span, |held| held.zip(run.amount, u64::max));
        }
    }
    folded
}
