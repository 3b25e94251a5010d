//! Why a request has no place, and what deadline would have one.

use rota_model::config::PlanningAgent;
use rota_model::reservation::{RefusalReason, StageOrder};
use rota_model::units::Span;
use rota_model::{Amount, Timestamp};

use crate::problem::{Problem, Work};
use crate::search::Search;
use crate::time::{FURTHEST, duration, round_down};

/// The answer to a well-formed request that cannot be booked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: RefusalReason,
    pub message: String,
    /// The first deadline that would be accepted.
    pub earliest_deadline: Option<Timestamp>,
}

impl Refusal {
    /// Explains a problem for which `search` has found nothing.
    pub(crate) fn explain(search: &Search<'_>, now: i64, problem: &Problem) -> Self {
        let early = Search { agent: PlanningAgent::GreedyEarly, ..*search };
        let busy_until = search.unavailable.span().map_or(now, |span| span.end);
        let last = last_useful_deadline(search, now, problem, busy_until);
        let end_within = |longer: &Problem| Some(early.run(longer)?.amounts.span()?.end);
        let earliest_deadline = earliest_deadline(problem, last, end_within);
        Self { earliest_deadline, ..Self::by_totals(search, problem) }
    }

    /// The same, with no deadline on offer.
    pub(crate) fn by_totals(search: &Search<'_>, problem: &Problem) -> Self {
        let config = &search.plan.config;
        let reason = first_reason(search, problem);
        let message = match reason {
            RefusalReason::Window => describe_window(problem),
            RefusalReason::InstantQuota => format!(
                "one user may hold at most {}% of the plan at any instant",
                config.instant_max_percent
            ),
            RefusalReason::AverageQuota => format!(
                "one user may hold at most {}% of the plan over any {}",
                config.average_max_percent, config.window
            ),
            _ => describe_capacity(search.plan.capacity, problem),
        };
        Self { reason, message, earliest_deadline: None }
    }
}

/// Searches again without the quotas, to find which rule is in the way.
fn first_reason(search: &Search<'_>, problem: &Problem) -> RefusalReason {
    if !problem.window_suits() {
        return RefusalReason::Window;
    }
    let has_quota = search.instant_quota.is_some() || search.average_quota.is_some();
    let without_quotas = Search { instant_quota: None, average_quota: None, ..*search };
    if !has_quota || without_quotas.run(problem).is_none() {
        return RefusalReason::Capacity;
    }
    let without_average = Search { average_quota: None, ..*search };
    if search.average_quota.is_none() || without_average.run(problem).is_none() {
        return RefusalReason::InstantQuota;
    }
    RefusalReason::AverageQuota
}

/// Doubles the problem's window, up to `last`, until `end_within` places it, and returns when that
/// placement ends. So a near deadline is found cheaply.
pub(crate) fn earliest_deadline(
    problem: &Problem,
    last: i64,
    mut end_within: impl FnMut(&Problem) -> Option<i64>,
) -> Option<Timestamp> {
    let start = problem.window.start;
    let mut length = problem.window_length().max(problem.least_length());
    loop {
        length = length.saturating_mul(2);
        let deadline = start.saturating_add(length).min(last);
        if let Some(end) = end_within(&problem.within(start..deadline)) {
            return Some(Timestamp(end));
        }
        if deadline >= last {
            return None;
        }
    }
}

/// The latest deadline worth trying: what cannot be placed by then cannot be placed at all. It
/// leaves time to run the gangs one by one, after the plan's reservations and `busy_until`.
pub(crate) fn last_useful_deadline(
    search: &Search<'_>,
    now: i64,
    problem: &Problem,
    busy_until: i64,
) -> i64 {
    let plan = search.plan;
    let start = problem.window.start;
    let furthest = problem.period.map_or(now + FURTHEST, |period| start + period);
    let lengths = problem.stages.iter().map(|work| work.duration.saturating_mul(work.gangs as i64));
    let one_by_one = lengths.fold(0, i64::saturating_add);
    let margin = plan.quota_window() + plan.cycle(problem.period) + problem.least_length();
    let after_everything = plan.steady_from(start.max(busy_until));
    let last = after_everything.saturating_add(one_by_one).saturating_add(margin);
    round_down(last.min(furthest), problem.step)
}

fn describe_capacity(capacity: Amount, problem: &Problem) -> String {
    let is_too_large = |work: &&Work| !work.fits_at_all(capacity);
    let has_alternatives = problem.order == StageOrder::Any && problem.stages.len() > 1;
    let too_large = problem.stages.iter().find(is_too_large).filter(|_| !has_alternatives);
    match too_large.map(|work| work.gang_amount) {
        Some(gang) if gang.fits_in(capacity) => {
            format!("{gang} at once fits in the cluster's total, but not on its nodes")
        }
        Some(gang) => format!("it needs {gang} at once, and the plan has {capacity}"),
        None => "there is not enough room before the deadline".to_owned(),
    }
}

fn describe_window(problem: &Problem) -> String {
    let window = Span(duration(problem.window_length()));
    match problem.period {
        Some(period) if problem.window_length() > period => {
            format!("the window, {window}, is longer than the period, {}", Span(duration(period)))
        }
        _ => {
            let work = Span(duration(problem.least_length()));
            format!("the work takes at least {work}, and the window is {window}")
        }
    }
}
