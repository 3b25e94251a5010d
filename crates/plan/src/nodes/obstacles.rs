//! Why a request has no place on the nodes, and what deadline would give it one.

use rota_model::config::PlanningAgent;
use rota_model::reservation::{RefusalReason, StageOrder};
use rota_model::units::Span;
use rota_scheduler::calendar::{Ceiling, Held, Subject, gang_fits};

use super::cluster::HeldSums;
use super::packer::Rules;
use super::placer::Placer;
use super::wants::{StageWants, allows};
use crate::problem::Problem;
use crate::refusal::{Refusal, earliest_deadline, last_useful_deadline};

impl Placer<'_> {
    /// Explains a problem that has no placement. `held` is what the rules' sums were made from.
    pub(crate) fn refusal(&mut self, now: i64, problem: &Problem, held: &[Held]) -> Refusal {
        let hopeless = self.describe_hopeless();
        let earliest_deadline =
            if hopeless.is_some() { None } else { self.earliest_deadline(now, problem) };
        if self.search.run(problem).is_none() {
            let refusal = Refusal::by_totals(&self.search, problem);
            // The totals know of no labels or ceilings, so a later deadline may be all that they ask.
            let is_too_large =
                problem.stages.iter().any(|work| !work.fits_at_all(self.search.plan.capacity));
            if hopeless.is_none() || is_too_large {
                return Refusal { earliest_deadline, ..refusal };
            }
        }
        let message = hopeless.unwrap_or_else(|| self.describe_obstacle(problem, held));
        Refusal { reason: RefusalReason::Capacity, message, earliest_deadline }
    }

    fn earliest_deadline(&mut self, now: i64, problem: &Problem) -> Option<rota_model::Timestamp> {
        let held_ends = self.rules.held.values().filter_map(|held| Some(held.span()?.end));
        let busy_until = held_ends.chain(self.cluster.calendars.steady_from()).max().unwrap_or(now);
        let last =
            last_useful_deadline(&self.search, now, problem, busy_until + self.wants.blank.guard);
        earliest_deadline(problem, last, |longer| {
            let placement = self.place_with(PlanningAgent::GreedyEarly, longer)?;
            let end = placement.allocation.amounts.span()?.end;
            // What is offered has passed the very test that the next request will meet.
            let exact = longer.within(longer.window.start..end);
            if self.place(&exact).is_some() {
                return Some(end);
            }
            self.place(longer).map(|_| longer.window.end)
        })
    }

    /// Why no deadline would do, if that is so even on an idle cluster.
    fn describe_hopeless(&self) -> Option<String> {
        let stages = &self.wants.stages;
        let mut causes = (0..stages.len()).map(|stage| self.describe_hopeless_stage(stage));
        if self.request.order == StageOrder::Any && causes.clone().any(|cause| cause.is_none()) {
            return None;
        }
        let stage = causes.position(|cause| cause.is_some())?;
        let cause = self.describe_hopeless_stage(stage)?;
        Some(if stages.len() == 1 { cause } else { format!("stage {}: {cause}", stage + 1) })
    }

    fn describe_hopeless_stage(&self, stage: usize) -> Option<String> {
        let wants = &self.wants.stages[stage];
        let container = &wants.container;
        if !self.cluster.nodes.iter().any(|node| allows(&wants.constraints, &node.spec)) {
            return Some(
                "no node in service has the labels that it requires, is not excluded, and takes its owner's work".to_owned(),
            );
        }
        if wants.nodes.is_empty() {
            return Some(format!("no node that it may use has {container}"));
        }
        let at_once = container.amount.times(wants.gang.size.into());
        if let Some((_, ceiling)) =
            wants.ceilings.iter().find(|(_, ceiling)| !at_once.fits_in(ceiling.limit))
        {
            return Some(format!(
                "it needs {at_once} at once, which is more than {} allows",
                describe(ceiling)
            ));
        }
        // The largest go first, so that a small one is left for any remainder.
        let mut copies: Vec<u64> = wants
            .nodes
            .iter()
            .map(|&node| self.cluster.nodes[node].total.copies(&wants.need))
            .collect();
        copies.sort_unstable();
        (!gang_fits(wants.gang, copies.into_iter().rev())).then(|| describe_gang(wants))
    }

    /// Tries again with one kind of obstacle after another left out, and names the first that matters.
    fn describe_obstacle(&mut self, problem: &Problem, held: &[Held]) -> String {
        let pins = self.cluster.sum_held(held.iter().filter(|held| held.is_pinned));
        let nothing = HeldSums::new();
        let only_pins = Rules { held: &pins, ..self.rules };
        let idle = Rules { held: &nothing, ..self.rules };
        let without_maintenance = Rules { heeds_maintenance: false, ..idle };
        let without_ceilings = Rules { heeds_ceilings: false, ..without_maintenance };
        let mut fits = |rules| {
            let mut placer = Placer { cluster: &mut *self.cluster, rules, ..*self };
            placer.place_with(PlanningAgent::GreedyEarly, problem).is_some()
        };
        if fits(only_pins) {
            let grace = self.cluster.config.kill_grace;
            return format!(
                "the tasks that have its room now need their grace period, {grace} or more, to stop"
            );
        }
        if fits(idle) {
            return "tasks that cannot be preempted have its room until their time limits"
                .to_owned();
        }
        if fits(without_maintenance) {
            return "its nodes are kept clear for maintenance; see `rota maintenance list`"
                .to_owned();
        }
        let fits_without_ceilings = fits(without_ceilings);
        let ceilings = self.wants.stages.iter().flat_map(|stage| &stage.ceilings);
        let tightest = ceilings.min_by_key(|(_, ceiling)| ceiling.limit.to_array());
        if let Some((_, ceiling)) = tightest.filter(|_| fits_without_ceilings) {
            return format!("{} does not let enough of it run at once", describe(ceiling));
        }
        let mut message =
            "there is room in the cluster's total, but not on the nodes that it may use".to_owned();
        if self.wants.blank.guard > 0 && !self.cluster.calendars.is_empty() {
            let guard = Span(crate::time::duration(self.wants.blank.guard));
            message += &format!(", once the tasks of other reservations have had {guard} to stop");
        }
        message
    }
}

fn describe(ceiling: &Ceiling) -> String {
    match &ceiling.subject {
        Subject::User(user) => format!("the max of user {user}"),
        Subject::UserInPool { pool, .. } => format!("the max_per_user of pool {pool}"),
        Subject::Pool(name) | Subject::Node(name) => format!("the max of pool {name}"),
    }
}

fn describe_gang(wants: &StageWants) -> String {
    let spread =
        wants.gang.per_node.map(|each| format!(", {each} on each node,")).unwrap_or_default();
    format!(
        "{} times {}{spread} would not fit on the nodes that it may use even if they were idle",
        wants.gang.size, wants.container
    )
}
