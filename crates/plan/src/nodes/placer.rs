//! Finding times and nodes together for a whole request.
//!
//! The plan's agent chooses times against the totals, and nodes are sought for those times. If there
//! are none, an early sweep tries every time at which some node has more room. If that fails too, the
//! reservations nearby that have not begun are lifted off their nodes, and put back around the request.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rota_model::ReservationId;
use rota_model::config::PlanningAgent;
use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::{Purpose, ReservationRequest, StageOrder};
use rota_scheduler::calendar::MARGIN;

use super::cluster::Cluster;
use super::packer::{Packer, Rules, scramble};
use super::wants::{Wants, unplaced_allotments};
use crate::greedy::Fitter;
use crate::problem::Problem;
use crate::reservation::Allocation;
use crate::search::Search;
use crate::time::millis;

/// How many orders of nodes are tried for a request that the first order does not suit.
const SHUFFLES: u64 = 12;
/// How many orders are tried to put the lifted reservations back around one placement.
const SHUFFLES_TO_PUT_BACK: u64 = 4;
/// Those further tries end once they have looked at calendars this many times.
const LOOKS_FOR_SHUFFLES: usize = 100_000;
/// The id under which a request is in the calendars while it is tried. No reservation has it.
const TRIAL: ReservationId = ReservationId(0);

/// The search for one request's times and nodes.
pub(crate) struct Placer<'a> {
    pub(crate) search: Search<'a>,
    pub(crate) cluster: &'a mut Cluster,
    pub(crate) request: &'a ReservationRequest,
    pub(crate) wants: &'a Wants,
    pub(crate) rules: Rules<'a>,
    /// Allotments whose nodes are tried first, such as those of an earlier version.
    pub(crate) like: &'a [Allotment],
}

/// A reservation that may be given other nodes, at the same times.
pub(crate) struct Movable {
    pub(crate) id: ReservationId,
    pub(crate) layout: Arc<Layout>,
    pub(crate) wants: Wants,
}

/// A request's times and nodes.
pub(crate) struct Placement {
    pub(crate) allocation: Allocation,
    pub(crate) layout: Layout,
    /// The other reservations whose nodes must change for it.
    pub(crate) moved: Vec<(ReservationId, Layout)>,
}

/// The nodes' side of an early sweep.
struct NodeFitter<'a> {
    cluster: &'a mut Cluster,
    packer: Packer<'a>,
    rules: Rules<'a>,
    like: &'a [Allotment],
    /// Reservations that are off the calendars, and must find nodes again.
    lifted: &'a [Movable],
    /// Looks at calendars on behalf of those.
    looks_for_lifted: usize,
    most_looks: usize,
    /// The layouts of the last pass that succeeded: the request's, and the lifted ones'.
    found: Option<(Layout, Vec<(ReservationId, Layout)>)>,
}

impl Placer<'_> {
    /// Finds times and nodes, and moves no other reservation. A deadline's work is planned to end
    /// early enough to run again after the loss of a node, or failing that as early as it can.
    pub(crate) fn place(&mut self, problem: &Problem) -> Option<Placement> {
        if self.request.purpose == Purpose::Room {
            return self.place_with(self.search.agent, problem);
        }
        let safe_end = problem.window.end - self.time_to_recover(problem);
        let safe =
            problem.within(problem.window.start..safe_end - safe_end.rem_euclid(problem.step));
        self.place_with(self.search.agent, &safe)
            .or_else(|| self.place_with(PlanningAgent::GreedyEarly, problem))
    }

    /// From the loss of a node to the end of the work that is done again: the loss is noticed, the
    /// planner ticks, borrowers get their notice, and the work runs from the next step.
    fn time_to_recover(&self, problem: &Problem) -> i64 {
        let config = &self.cluster.config;
        let notice = millis(config.kill_grace.0) + MARGIN;
        millis(config.node_timeout.0) + MARGIN + notice + problem.step + problem.least_length()
    }

    pub(crate) fn place_with(
        &mut self,
        agent: PlanningAgent,
        problem: &Problem,
    ) -> Option<Placement> {
        let allocation = Search { agent, ..self.search }.run(problem)?;
        let mut packer = Packer::new(self.wants, self.rules);
        packer.prefer(self.cluster, self.like);
        if packer.take_all(self.cluster, &unplaced_allotments(self.request, &allocation.pieces)) {
            return Some(Placement { allocation, layout: packer.layout(), moved: Vec::new() });
        }
        self.sweep(problem, self.rules, &[], usize::MAX).0
    }

    /// Tries other orders of nodes and stages, and gives `movable` other nodes if that makes room.
    pub(crate) fn place_by_moving(
        &mut self,
        problem: &Problem,
        movable: &[Movable],
    ) -> Option<Placement> {
        self.search.run(problem)?;
        for other in movable {
            self.cluster.remove(other.id, &other.layout);
        }
        let mut looks_left = LOOKS_FOR_SHUFFLES;
        let mut placement = None;
        for seed in 0..=SHUFFLES {
            let mut problem = problem.clone();
            if problem.order == StageOrder::All {
                problem.stages.sort_by_key(|work| scramble((seed, work.stage)));
            }
            let rules = Rules { shuffle: (seed > 0).then_some(seed), ..self.rules };
            let (found, looks) = self.sweep(&problem, rules, movable, looks_left);
            placement = found;
            if placement.is_some() || looks >= looks_left {
                break;
            }
            looks_left -= looks;
        }
        for other in movable {
            self.cluster.add(other.id, &other.layout);
        }
        placement
    }

    /// An early sweep that tests nodes as it goes. It also returns how often it looked at a calendar.
    fn sweep(
        &mut self,
        problem: &Problem,
        rules: Rules<'_>,
        lifted: &[Movable],
        most_looks: usize,
    ) -> (Option<Placement>, usize) {
        let mut fitter = NodeFitter {
            cluster: self.cluster,
            packer: Packer::new(self.wants, rules),
            rules,
            like: self.like,
            lifted,
            looks_for_lifted: 0,
            most_looks,
            found: None,
        };
        let allocation = self.search.run_with(problem, &mut fitter);
        let looks = fitter.looks();
        let both = allocation.zip(fitter.found);
        (both.map(|(allocation, (layout, moved))| Placement { allocation, layout, moved }), looks)
    }
}

impl NodeFitter<'_> {
    /// Finds nodes for every lifted reservation, and returns the layouts that have changed.
    fn put_back(&mut self, attempt: u64) -> Option<Vec<(ReservationId, Layout)>> {
        let mut order: Vec<&Movable> = self.lifted.iter().collect();
        let mut rules = Rules { shuffle: None, ..self.rules };
        if attempt == 0 {
            // Those with the fewest nodes to choose from go first, and then the largest.
            order.sort_by_key(|other| {
                let stages = other.wants.stages.iter();
                stages
                    .map(|stage| (stage.nodes.len(), Reverse(stage.container.amount.to_array())))
                    .min()
            });
        } else {
            let seed = scramble((attempt, self.looks()));
            rules.shuffle = Some(seed);
            order.sort_by_key(|other| scramble((seed, other.id)));
        }
        let mut placed = Vec::new();
        for other in &order {
            let mut packer = Packer::new(&other.wants, rules);
            let fits = packer.take_all(self.cluster, &other.layout.allotments);
            self.looks_for_lifted += packer.looks();
            if !fits {
                break;
            }
            let layout = packer.layout();
            self.cluster.add(other.id, &layout);
            placed.push((other, layout));
        }
        for (other, layout) in &placed {
            self.cluster.remove(other.id, layout);
        }
        if placed.len() < order.len() {
            return None;
        }
        placed.retain(|(other, layout)| *other.layout != *layout);
        Some(placed.into_iter().map(|(other, layout)| (other.id, layout)).collect())
    }
}

impl Fitter for NodeFitter<'_> {
    fn begin_pass(&mut self) {
        self.packer.clear();
        self.packer.prefer(self.cluster, self.like);
    }

    fn take(&mut self, stage: usize, span: Range<i64>, gangs: u64) -> u64 {
        if self.looks() >= self.most_looks {
            return 0;
        }
        self.packer.take(self.cluster, stage, span, gangs)
    }

    fn next_chance(&self, stage: usize, start: i64) -> Option<i64> {
        if self.looks() >= self.most_looks {
            return None;
        }
        self.packer.next_chance(self.cluster, stage, start)
    }

    fn finish_pass(&mut self) -> bool {
        let layout = self.packer.layout();
        let mut moved = Some(Vec::new());
        if !self.lifted.is_empty() {
            self.cluster.add(TRIAL, &layout);
            moved = (0..=SHUFFLES_TO_PUT_BACK).find_map(|attempt| self.put_back(attempt));
            self.cluster.remove(TRIAL, &layout);
        }
        let Some(moved) = moved else { return false };
        self.found = Some((layout, moved));
        true
    }

    fn looks(&self) -> usize {
        self.packer.looks() + self.looks_for_lifted
    }
}
