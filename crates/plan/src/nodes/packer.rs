//! Finding nodes for one reservation's gangs, at times that somebody else chooses.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use rota_model::layout::{Allotment, Layout, Part};
use rota_model::reservation::Purpose;
use rota_scheduler::calendar::{CalendarId, NO_STEPS, Query, Room, Steps, ranks_on_node};

use super::cluster::{Cluster, HeldSums};
use super::wants::{StageWants, Wants};

/// Among more nodes than this, the search for room begins with a bisection.
const FEW_NODES: usize = 64;

/// What a packing works around, beside the calendars, and how it chooses among nodes.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(crate) held: &'a HeldSums,
    pub(crate) heeds_ceilings: bool,
    pub(crate) heeds_maintenance: bool,
    /// With none, the least scarce nodes fill first. With one, nodes are tried in an order that it
    /// picks, which gives a request that is hard to pack another chance.
    pub(crate) shuffle: Option<u64>,
}

/// The allotments of one reservation so far. It changes no calendar.
pub(crate) struct Packer<'a> {
    wants: &'a Wants,
    rules: Rules<'a>,
    /// What the allotments so far take on each calendar.
    own: HashMap<CalendarId, Steps>,
    allotments: Vec<Allotment>,
    /// The nodes to try first. A task can go on from one allotment to the next on the same node.
    preferred: Vec<usize>,
    /// How many times it has looked at a calendar.
    looks: Cell<usize>,
}

/// A node that has room for some of a stage's containers throughout a span.
struct Candidate {
    node: usize,
    room: Room,
    copies: u64,
}

/// Some of a gang's containers, on the candidate with this index.
#[derive(Clone, Copy)]
struct Share {
    candidate: usize,
    count: u64,
}

impl<'a> Rules<'a> {
    pub(crate) fn around(held: &'a HeldSums) -> Self {
        Self { held, heeds_ceilings: true, heeds_maintenance: true, shuffle: None }
    }
}

impl<'a> Packer<'a> {
    pub(crate) fn new(wants: &'a Wants, rules: Rules<'a>) -> Self {
        let looks = Cell::new(0);
        Self {
            wants,
            rules,
            own: HashMap::new(),
            allotments: Vec::new(),
            preferred: Vec::new(),
            looks,
        }
    }

    /// Forgets the allotments so far.
    pub(crate) fn clear(&mut self) {
        self.own.clear();
        self.allotments.clear();
        self.preferred.clear();
    }

    pub(crate) fn looks(&self) -> usize {
        self.looks.get()
    }

    /// Tries the nodes of these allotments first, for the next gangs.
    pub(crate) fn prefer<'b>(
        &mut self,
        cluster: &Cluster,
        like: impl IntoIterator<Item = &'b Allotment>,
    ) {
        let parts = like.into_iter().flat_map(|allotment| &allotment.parts);
        self.preferred = parts.filter_map(|part| cluster.find(&part.node)).collect();
        self.preferred.sort_unstable();
        self.preferred.dedup();
    }

    /// Takes over an allotment that has its nodes, with no test of fit.
    pub(crate) fn keep(&mut self, cluster: &Cluster, allotment: Allotment) {
        for part in &allotment.parts {
            let Some(node) = cluster.find(&part.node) else { continue };
            let room = Room::of(&allotment.container, part.count, &part.devices, |name| {
                cluster.counters.find(name)
            });
            self.own.entry(cluster.nodes[node].calendar).or_default().add(allotment.span(), &room);
        }
        let room = Room::under_ceiling(allotment.container.amount.times(allotment.count()));
        for (calendar, _) in &self.wants.stages[allotment.stage].ceilings {
            self.own.entry(*calendar).or_default().add(allotment.span(), &room);
        }
        self.allotments.push(allotment);
    }

    /// Puts up to `gangs` gangs of a stage on nodes for `span`. Returns how many found room.
    pub(crate) fn take(
        &mut self,
        cluster: &Cluster,
        stage: usize,
        span: Range<i64>,
        gangs: u64,
    ) -> u64 {
        let wants = &self.wants.stages[stage];
        let gangs = gangs.min(self.gangs_under_ceilings(cluster, wants, &span));
        let mut placed: Vec<Vec<Part>> = Vec::new();
        {
            let mut supply = self.nodes_in_order(cluster, wants, &span).filter_map(|node| {
                let room = self.room_on(cluster, node, &span);
                let copies = room.copies(&wants.need);
                (copies > 0).then_some(Candidate { node, room, copies })
            });
            let mut candidates = Vec::new();
            while (placed.len() as u64) < gangs {
                let Some(shares) = split_gang(wants, &mut candidates, &mut supply) else { break };
                let part =
                    |share: Share| candidates[share.candidate].take(cluster, wants, share.count);
                placed.push(shares.into_iter().map(part).collect());
                candidates.retain(|candidate| candidate.copies > 0);
            }
        }
        let count = placed.len() as u64;
        if count > 0 {
            let allotments = self.allotments_for(stage, span, placed);
            self.prefer(cluster, &allotments);
            for allotment in allotments {
                self.keep(cluster, allotment);
            }
        }
        count
    }

    /// Finds nodes for all of some allotments, at their own times. Returns whether it did.
    pub(crate) fn take_all(&mut self, cluster: &Cluster, allotments: &[Allotment]) -> bool {
        allotments.iter().all(|allotment| {
            if !allotment.parts.is_empty() && self.rules.shuffle.is_none() {
                self.prefer(cluster, [allotment]);
            }
            self.take(cluster, allotment.stage, allotment.span(), allotment.gangs)
                == allotment.gangs
        })
    }

    /// The first start after `start` at which a stage may find more room than it did there.
    pub(crate) fn next_chance(&self, cluster: &Cluster, stage: usize, start: i64) -> Option<i64> {
        let wants = &self.wants.stages[stage];
        let of_nodes = wants.nodes.iter().map(|&node| cluster.nodes[node].calendar);
        let calendars = of_nodes.chain(wants.ceilings.iter().map(|&(calendar, _)| calendar));
        let blank = &self.wants.blank;
        if blank.period.is_some() {
            // A change in any repeat may matter, so no start can be ruled out.
            return Some(start + 1);
        }
        let changes = calendars.flat_map(|calendar| {
            self.looks.set(self.looks.get() + 1);
            [
                cluster.calendars.next_chance(calendar, start, blank.guard),
                self.own.get(&calendar).and_then(|own| own.next_change(start)),
                self.rules.held.get(&calendar).and_then(|held| held.next_change(start)),
            ]
        });
        changes.flatten().min()
    }

    /// The layout of the allotments so far. One that carries on from another, on the same room,
    /// becomes a part of it.
    pub(crate) fn layout(&self) -> Layout {
        let mut in_order: Vec<&Allotment> = self.allotments.iter().collect();
        in_order.sort_by_key(|allotment| allotment.start);
        let mut allotments: Vec<Allotment> = Vec::new();
        let mut ending: HashMap<(usize, i64, &[Part]), Vec<usize>> = HashMap::new();
        for next in in_order {
            let earlier = ending.get_mut(&(next.stage, next.start, &next.parts)).and_then(Vec::pop);
            let index = earlier.unwrap_or_else(|| {
                allotments.push(next.clone());
                allotments.len() - 1
            });
            allotments[index].end = next.end;
            ending.entry((next.stage, next.end, &next.parts)).or_default().push(index);
        }
        Layout { allotments, ..self.wants.blank.clone() }
    }

    /// The allotments for gangs that were placed together. They share one, unless they are a
    /// deadline's or their stage sets `per_node`: then each gang has its own.
    fn allotments_for(
        &self,
        stage: usize,
        span: Range<i64>,
        gangs: Vec<Vec<Part>>,
    ) -> Vec<Allotment> {
        let wants = &self.wants.stages[stage];
        let allotment = |gangs, parts| Allotment {
            start: span.start,
            end: span.end,
            stage,
            group: wants.constraints.group,
            pool: wants.constraints.pool.clone(),
            container: wants.container.clone(),
            gangs,
            parts,
        };
        if self.wants.blank.purpose != Purpose::Room || wants.gang.per_node.is_some() {
            return gangs.into_iter().map(|parts| allotment(1, parts)).collect();
        }
        let count = gangs.len() as u64;
        let mut by_node: BTreeMap<_, Part> = BTreeMap::new();
        for part in gangs.into_iter().flatten() {
            let all = by_node.entry(part.node.clone()).or_default();
            all.node = part.node;
            all.count += part.count;
            all.devices.resize(all.devices.len().max(part.devices.len()), 0);
            for (sum, thousandths) in all.devices.iter_mut().zip(part.devices) {
                *sum += thousandths;
            }
        }
        vec![allotment(count, by_node.into_values().collect())]
    }

    fn gangs_under_ceilings(
        &self,
        cluster: &Cluster,
        wants: &StageWants,
        span: &Range<i64>,
    ) -> u64 {
        let gang_amount = wants.container.amount.times(wants.gang.size.into());
        let ceilings = wants.ceilings.iter().filter(|_| self.rules.heeds_ceilings);
        let copies = ceilings.map(|(calendar, ceiling)| {
            let limit = Room::under_ceiling(ceiling.limit);
            self.room(cluster, *calendar, &limit, span).copies_under_ceiling(gang_amount)
        });
        copies.min().unwrap_or(u64::MAX)
    }

    /// The nodes that a stage may use, each once, in the order in which to try them.
    fn nodes_in_order(
        &self,
        cluster: &Cluster,
        wants: &'a StageWants,
        span: &Range<i64>,
    ) -> Box<dyn Iterator<Item = usize> + '_> {
        if let Some(seed) = self.rules.shuffle {
            let mut nodes = wants.nodes.clone();
            nodes.sort_by_cached_key(|&node| scramble((seed, self.looks(), node)));
            return Box::new(nodes.into_iter());
        }
        // Nodes fill from the front, so most of those before the first with room have none.
        let mut first = 0;
        if wants.nodes.len() > FEW_NODES {
            first = wants
                .nodes
                .partition_point(|&node| !self.room_on(cluster, node, span).fits(&wants.need));
        }
        let preferred =
            self.preferred.iter().filter(|node| wants.nodes.binary_search(node).is_ok());
        let others = wants.nodes[first..].iter().chain(wants.nodes[..first].iter().rev());
        let others = others.filter(|node| self.preferred.binary_search(node).is_err());
        Box::new(preferred.chain(others).copied())
    }

    fn room_on(&self, cluster: &Cluster, node: usize, span: &Range<i64>) -> Room {
        let node = &cluster.nodes[node];
        let last_use = if self.wants.blank.period.is_some() { i64::MAX } else { span.end };
        if node.ends < last_use {
            return Room::default();
        }
        self.room(cluster, node.calendar, &node.total, span)
    }

    fn room(
        &self,
        cluster: &Cluster,
        calendar: CalendarId,
        total: &Room,
        span: &Range<i64>,
    ) -> Room {
        let query = Query {
            total,
            span: span.clone(),
            guard: self.wants.blank.guard,
            period: self.wants.blank.period,
            own: self.own.get(&calendar).unwrap_or(&NO_STEPS),
            held: self.rules.held.get(&calendar).unwrap_or(&NO_STEPS),
            ignores_maintenance: !self.rules.heeds_maintenance,
        };
        self.looks.set(self.looks.get() + cluster.calendars.repeats_to_test(calendar, &query));
        cluster.calendars.room(calendar, &query)
    }
}

impl Candidate {
    /// Takes room for `count` containers, on the devices that placement would choose.
    fn take(&mut self, cluster: &Cluster, wants: &StageWants, count: u64) -> Part {
        let mut taken = Room::default();
        if wants.container.amount.gpu_milli > 0 {
            for _ in 0..count {
                let gpus = self.room.pick_devices(&wants.need);
                self.room.take(&wants.need, gpus);
                taken.give(&wants.need, gpus);
            }
        }
        self.copies -= count;
        Part {
            node: cluster.nodes[self.node].spec.name.clone(),
            count,
            devices: taken.devices().to_vec(),
        }
    }
}

/// Spreads one gang over the first candidates that hold it, and draws more from `supply` as needed.
fn split_gang(
    wants: &StageWants,
    candidates: &mut Vec<Candidate>,
    supply: &mut impl Iterator<Item = Candidate>,
) -> Option<Vec<Share>> {
    let mut shares = Vec::new();
    let mut left = u64::from(wants.gang.size);
    let mut passed_over = Vec::new();
    for candidate in 0.. {
        if candidate == candidates.len() {
            candidates.push(supply.next()?);
        }
        match ranks_on_node(candidates[candidate].copies, left, wants.gang) {
            0 => passed_over.push(candidate),
            count => {
                shares.push(Share { candidate, count });
                left -= count;
            }
        }
        if left == 0 {
            break;
        }
        // The remainder of a gang with so many on each node may fit where a full share did not.
        let is_remainder = wants.gang.per_node.is_some_and(|each| left < each.into());
        if is_remainder
            && let Some(&candidate) =
                passed_over.iter().find(|&&other| candidates[other].copies >= left)
        {
            shares.push(Share { candidate, count: left });
            break;
        }
    }
    Some(shares)
}

/// A number that depends on `value` alone, and shows no pattern.
pub(crate) fn scramble(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
