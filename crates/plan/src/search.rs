//! Finding times for one request: the room that it may use, and the order of the agents' tries.

use std::cell::OnceCell;
use std::ops::Range;

use rota_model::config::{PlanningAgent, SharingPolicy};
use rota_model::reservation::StageOrder;
use rota_model::{Amount, Name, Run, Timeline};

use crate::aligned::Aligned;
use crate::greedy::{Fitter, Sweep};
use crate::plan::Plan;
use crate::problem::Problem;
use crate::profile::Profile;
use crate::quota::AverageQuota;
use crate::reservation::{Allocation, mirrored, repeats};
use crate::time::FURTHEST;

/// The rules under which one user's request is placed in a plan.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) user: &'a Name,
    /// Room that the plan cannot count on, though it has not booked it.
    pub(crate) unavailable: &'a Timeline,
    pub(crate) agent: PlanningAgent,
    /// A percentage, if the quota binds.
    pub(crate) instant_quota: Option<u32>,
    /// A percentage, if the quota binds.
    pub(crate) average_quota: Option<u32>,
}

/// What the tries of one search share.
struct Tries<'a> {
    search: &'a Search<'a>,
    problem: &'a Problem,
    accept: &'a dyn Fn(&Allocation) -> bool,
    /// [`Search::taken`] for the whole window. Most requests are placed without it.
    taken: OnceCell<Timeline>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(plan: &'a Plan, user: &'a Name, unavailable: &'a Timeline) -> Self {
        let config = &plan.config;
        let has_quotas = config.policy == SharingPolicy::CapacityOverTime;
        let binding = |percent: u32| (has_quotas && percent < 100).then_some(percent);
        Self {
            plan,
            user,
            unavailable,
            agent: config.agent,
            instant_quota: binding(config.instant_max_percent),
            average_quota: binding(config.average_max_percent),
        }
    }

    /// Finds times by the plan's totals alone.
    pub(crate) fn run(&self, problem: &Problem) -> Option<Allocation> {
        self.with_tries(problem, |tries| match self.agent {
            PlanningAgent::Aligned => {
                tries.aligned().or_else(|| tries.late()).or_else(|| tries.early())
            }
            PlanningAgent::GreedyEarly => tries.early().or_else(|| tries.late()),
            PlanningAgent::GreedyLate => tries.late().or_else(|| tries.early()),
        })
    }

    /// Finds the earliest times that `fitter` also accepts.
    pub(crate) fn run_with(
        &self,
        problem: &Problem,
        fitter: &mut dyn Fitter,
    ) -> Option<Allocation> {
        self.with_tries(problem, |tries| {
            Sweep::new(problem, self.plan.capacity, tries.taken(), tries.accept).with(fitter).run()
        })
    }

    fn with_tries(
        &self,
        problem: &Problem,
        find: impl FnOnce(&Tries<'_>) -> Option<Allocation>,
    ) -> Option<Allocation> {
        if !problem.window_suits() {
            return None;
        }
        let window = self.plan.quota_window();
        let reach = self.reach(problem, window);
        let user_load;
        let mut quota = None;
        if let Some(percent) = self.average_quota {
            user_load = self.plan.user_load_in(self.user, reach.start - window..reach.end + window);
            quota = Some(AverageQuota::new(&user_load, self.plan.capacity, percent, window));
        }
        let accept = |allocation: &Allocation| {
            if problem.order == StageOrder::OrderNoGap && allocation.has_gap() {
                return false;
            }
            let all_repeats =
                || repeats(&allocation.amounts, problem.period, reach.clone()).collect();
            quota.as_ref().is_none_or(|quota| quota.allows(&all_repeats()))
        };

        find(&Tries { search: self, problem, accept: &accept, taken: OnceCell::new() })
    }

    /// The window, or with a period every repeat that can differ from the ones before it.
    fn reach(&self, problem: &Problem, margin: i64) -> Range<i64> {
        let window = &problem.window;
        if problem.period.is_none() {
            return window.clone();
        }
        let unavailable_until = self.unavailable.span().map_or(window.end, |span| span.end);
        let steady_from =
            self.plan.steady_from(unavailable_until.clamp(window.end, window.end + FURTHEST));
        window.start..steady_from + margin + 2 * self.plan.cycle(problem.period)
    }

    /// What the request may not use at each instant of its window: with a period, in any repeat.
    fn taken(&self, problem: &Problem) -> Timeline {
        let reach = self.reach(problem, 0);
        let mut taken = self.plan.load_in(reach.clone());
        if !self.unavailable.is_empty() {
            taken = taken.runs().chain(self.unavailable.cover(reach.clone())).collect();
        }
        if let Some(percent) = self.instant_quota {
            taken = self.within_instant_quota(&taken, percent, reach);
        }
        match problem.period {
            Some(period) => folded(&taken, problem.window.start, period),
            None => taken,
        }
    }

    /// Raises `taken` until it leaves no more room than the user's unused quota.
    fn within_instant_quota(&self, taken: &Timeline, percent: u32, span: Range<i64>) -> Timeline {
        let part_of = |whole: u64| (u128::from(whole) * u128::from(percent) / 100) as u64;
        let quota = Amount::from_array(self.plan.capacity.to_array().map(part_of));
        let beyond_quota = self.plan.capacity - quota;
        let mut runs = Vec::new();
        for own in self.plan.user_load_in(self.user, span.clone()).cover(span) {
            for run in taken.cover(own.span()) {
                runs.push(Run::new(
                    run.span(),
                    run.amount.zip(own.amount + beyond_quota, u64::max),
                ));
            }
        }
        Timeline::from_cover(runs.into_iter())
    }
}

impl Tries<'_> {
    fn taken(&self) -> &Timeline {
        self.taken.get_or_init(|| self.search.taken(self.problem))
    }

    fn aligned(&self) -> Option<Allocation> {
        let Self { search, problem, .. } = *self;
        let plan = search.plan;
        let capacity = plan.capacity;
        let with_repeats;
        let load = if plan.has_periodic() {
            with_repeats = Profile::new(capacity, &plan.load_in(problem.window.clone()));
            &with_repeats
        } else {
            &plan.load
        };
        // Most requests find a place in the plan's own sums, and copy none of it.
        let only_load_is_taken = !plan.has_periodic()
            && problem.period.is_none()
            && search.instant_quota.is_none()
            && search.unavailable.peak(problem.window.clone()).is_zero();
        if only_load_is_taken {
            return Aligned { capacity, load, taken: load }.run(problem, self.accept);
        }
        let taken = &Profile::new(capacity, self.taken());
        Aligned { capacity, load, taken }.run(problem, self.accept)
    }

    /// The length of a part of the window that is tried first. A first pass that succeeds near its
    /// own edge would do just the same in the whole window, and copies less of the plan.
    fn near_length(&self) -> Option<i64> {
        let length = 2 * self.problem.least_length();
        let helps = self.problem.order != StageOrder::Any && length < self.problem.window_length();
        helps.then_some(length)
    }

    fn early(&self) -> Option<Allocation> {
        let Self { search, problem, accept, .. } = *self;
        let capacity = search.plan.capacity;
        if let Some(length) = self.near_length() {
            let near = problem.within(problem.window.start..problem.window.start + length);
            let found = Sweep::new(&near, capacity, &search.taken(&near), accept).first_pass();
            if found.is_some() {
                return found;
            }
        }
        Sweep::new(problem, capacity, self.taken(), accept).run()
    }

    fn late(&self) -> Option<Allocation> {
        let Self { search, problem, .. } = *self;
        let capacity = search.plan.capacity;
        let accept = &|backwards: &Allocation| (self.accept)(&backwards.mirrored());
        if let Some(length) = self.near_length() {
            let near = problem.within(problem.window.end - length..problem.window.end);
            let taken = mirrored(&search.taken(&near));
            if let Some(found) = Sweep::new(&near.mirrored(), capacity, &taken, accept).first_pass()
            {
                return Some(found.mirrored());
            }
        }
        let found =
            Sweep::new(&problem.mirrored(), capacity, &mirrored(self.taken()), accept).run()?;
        Some(found.mirrored())
    }
}

/// The most of `amounts` over all repeats of each instant of the first period from `origin`.
fn folded(amounts: &Timeline, origin: i64, period: i64) -> Timeline {
    let mut folded = Timeline::new();
    for run in amounts.runs() {
        let start = origin + (run.start - origin).rem_euclid(period);
        let end = start + (run.end - run.start).min(period);
        let within_period = start..end.min(origin + period);
        let wrapped_round = origin..end - period;
        for span in [within_period, wrapped_round] {
            folded.update(span, |held| held.zip(run.amount, u64::max));
        }
    }
    folded
}
