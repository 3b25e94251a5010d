//! Spreading one job's asks over the members.

use foldhash::{HashMap, HashSet};
use rota_model::config::{FederationPolicy, Splitter};
use rota_model::{Name, limits};

use crate::weights::{ONE, draw, thousandths, weight};
use crate::{Member, Places, apportion};

/// The place of an ask that may run on any node.
const ANYWHERE: &str = "*";
/// With the limits on weights and on members, this keeps the sums within 96 bits.
const MOST_HEADROOM: u64 = u32::MAX as u64;
/// The odds that a rerouted ask goes to an idle member, against 1 for a member at the threshold.
const BEST_ODDS: f64 = 2.0;
/// Odds are multiplied by this to make whole weights.
const ODDS_SCALE: f64 = 1e9;

/// A count of tasks, and a place for them.
///
/// Asks with one id describe the same tasks: the one for `*` has the total, and those for nodes and
/// racks say where they would best run. A count of 0 cancels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub id: u64,
    pub place: Name,
    pub count: u32,
}

/// Why no asks can be split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BadPolicy,
    NoActiveMember,
}

/// A policy, applied to the members as they stand.
pub struct Split<'a> {
    policy: &'a FederationPolicy,
    members: &'a [Member],
    places: &'a Places,
    /// For each member, whether it may be sent asks.
    usable: Vec<bool>,
    /// The member for asks that have no better one: home if that is usable, or else the first.
    fallback: usize,
    /// For each member, its part of the asks that may run anywhere.
    proportions: Vec<u128>,
}

impl<'a> Split<'a> {
    /// Prepares to split the asks of a job whose home is the member `home`.
    pub fn new(
        policy: &'a FederationPolicy,
        members: &'a [Member],
        places: &'a Places,
        home: usize,
    ) -> Result<Self, Refusal> {
        let is_member = |name: &Name| members.iter().any(|member| member.name == *name);
        if policy.validate(is_member).is_err()
            || home >= members.len()
            || members.len() > limits::MEMBERS
        {
            return Err(Refusal::BadPolicy);
        }
        let usable = usable_members(policy, members, home);
        let first = usable.iter().position(|&usable| usable).ok_or(Refusal::NoActiveMember)?;
        let fallback = if usable[home] { home } else { first };
        let proportions = proportions(policy, members, &usable);
        Ok(Self { policy, members, places, usable, fallback, proportions })
    }

    /// Splits asks, and returns each member's part.
    pub fn asks(&self, asks: &[Ask], rng: &mut fastrand::Rng) -> Vec<Vec<Ask>> {
        let mut parts = vec![Vec::new(); self.members.len()];
        if self.policy.splitter == Splitter::Home {
            parts[self.fallback] = asks.to_vec();
            return parts;
        }
        // For each id, how many of its tasks are asked for on each member's nodes.
        let mut on_nodes = HashMap::<u64, Vec<u128>>::default();
        let mut rack_asks = Vec::new();
        for ask in asks.iter().filter(|ask| ask.place != ANYWHERE) {
            let Some(member) = self.for_node(&ask.place, rng) else {
                rack_asks.push(ask);
                continue;
            };
            let counts = on_nodes.entry(ask.id).or_insert_with(|| vec![0; parts.len()]);
            counts[member] += u128::from(ask.count);
            parts[member].push(ask.clone());
        }
        for total in asks.iter().filter(|ask| ask.place == ANYWHERE) {
            // A total follows its asks for nodes, if it has any.
            let proportions = match on_nodes.get(&total.id) {
                Some(counts) if counts.iter().any(|&count| count > 0) => counts,
                _ => &self.proportions,
            };
            self.add_total(total, proportions, &mut parts);
        }
        if !rack_asks.is_empty() {
            self.add_racks(&rack_asks, &mut parts);
        }
        parts
    }

    /// Divides an ask for `*`. One that cancels goes to every member that has been heard from.
    fn add_total(&self, total: &Ask, proportions: &[u128], parts: &mut [Vec<Ask>]) {
        for (member, count) in apportion(total.count, proportions).into_iter().enumerate() {
            let must_cancel = total.count == 0 && self.members[member].headroom.is_some();
            if count > 0 || must_cancel {
                parts[member].push(Ask { count, ..total.clone() });
            }
        }
    }

    /// Copies each ask for a rack to the rack's owners, but only where another of its id has gone.
    fn add_racks(&self, asks: &[&Ask], parts: &mut [Vec<Ask>]) {
        let ids: Vec<HashSet<_>> =
            parts.iter().map(|part| part.iter().map(|ask| ask.id).collect()).collect();
        for &ask in asks {
            let mut owners = self.places.rack_owners(&ask.place).to_vec();
            owners.retain(|&member| self.usable[member]);
            if owners.is_empty() {
                owners.push(self.fallback);
            }
            for member in owners {
                if ids[member].contains(&ask.id) {
                    parts[member].push(ask.clone());
                }
            }
        }
    }

    /// Who gets an ask for this place. `None` if it is a rack; an unknown name counts as a node.
    pub fn for_node(&self, place: &str, rng: &mut fastrand::Rng) -> Option<usize> {
        let Some(owner) = self.places.owner(place) else {
            return self.places.rack_owners(place).is_empty().then_some(self.fallback);
        };
        Some(match self.policy.reroute_above {
            Some(threshold) if !self.usable[owner] || self.is_overloaded(owner, threshold) => {
                self.draw_by_load(threshold, rng)
            }
            _ if self.usable[owner] => owner,
            _ => self.fallback,
        })
    }

    /// Whether at least `threshold` tasks wait at this member, and no more at any other.
    fn is_overloaded(&self, member: usize, threshold: u64) -> bool {
        let Some(load) = self.members[member].load else { return false };
        let mut loads = only_usable(self.members, &self.usable).filter_map(|other| other.load);
        load >= threshold && loads.all(|other| other <= load)
    }

    /// A random usable member, with odds that fall as its load rises.
    fn draw_by_load(&self, threshold: u64, rng: &mut fastrand::Rng) -> usize {
        let weight = |(member, &usable): (&Member, &bool)| {
            let load = member.load.unwrap_or(0);
            let odds = (threshold as f64 / load as f64).min(BEST_ODDS);
            if usable { (odds * ODDS_SCALE) as u64 } else { 0 }
        };
        let weights: Vec<_> = self.members.iter().zip(&self.usable).map(weight).collect();
        draw(&weights, rng).unwrap_or(self.fallback)
    }

    /// Divides `more` tasks so that, with those `handed` out before, each usable member comes as
    /// near as it can to its part of the whole.
    pub fn deal(
        &self,
        handed: &[u64],
        more: u32,
        prefer: &[Name],
        rng: &mut fastrand::Rng,
    ) -> Vec<u32> {
        let whole = only_usable(handed, &self.usable).sum::<u64>() + u64::from(more);
        let ask = |place: Name, count| Ask { id: 0, place, count };
        let mut asks: Vec<_> = prefer.iter().map(|place| ask(place.clone(), 1)).collect();
        asks.push(ask(ANYWHERE.into(), whole.try_into().unwrap_or(u32::MAX)));

        let mut shortfalls = Vec::new();
        for (part, &handed) in self.asks(&asks, rng).iter().zip(handed) {
            let due = part.iter().find(|ask| ask.place == ANYWHERE).map_or(0, |ask| ask.count);
            // A member may have had more than its due, as when another was silent.
            shortfalls.push(u128::from(due).saturating_sub(handed.into()));
        }
        let is_any_short = shortfalls.iter().any(|&shortfall| shortfall > 0);
        apportion(more, if is_any_short { &shortfalls } else { &self.proportions })
    }
}

/// For each member, whether the policy lets it have asks. One that has timed out is used only if
/// all the others have too.
fn usable_members(policy: &FederationPolicy, members: &[Member], home: usize) -> Vec<bool> {
    let is_allowed = |(index, member): (usize, &Member)| match policy.splitter {
        Splitter::Home => member.active && index == home,
        Splitter::LocalityMulticast => member.active && weight(policy.weights.as_ref(), member) > 0,
    };
    let mut usable: Vec<_> = members.iter().enumerate().map(is_allowed).collect();
    if only_usable(members, &usable).any(|member| !member.timed_out) {
        for (usable, member) in usable.iter_mut().zip(members) {
            *usable &= !member.timed_out;
        }
    }
    usable
}

/// Of a list with an item for each member, the items of those that are usable.
fn only_usable<'a, T>(items: &'a [T], usable: &[bool]) -> impl Iterator<Item = &'a T> {
    items.iter().zip(usable).filter_map(|(item, usable)| usable.then_some(item))
}

/// Each member's part of the asks that may run anywhere, over a common denominator:
/// `alpha * by_headroom + (1 - alpha) * by_weight`.
///
/// `by_weight` is its part of all the weight. With K of the N usable members heard from,
/// `by_headroom` is `K / N` of its part of all the headroom, or `1 / N` where that is not known.
fn proportions(policy: &FederationPolicy, members: &[Member], usable: &[bool]) -> Vec<u128> {
    let weight_of = |member| u128::from(weight(policy.weights.as_ref(), member).max(1));
    let headroom_of = |member: &Member| Some(u128::from(member.headroom?.min(MOST_HEADROOM)));
    let usable_members = || only_usable(members, usable);
    let usable_count = usable_members().count() as u128;
    let heard_count = usable_members().filter_map(headroom_of).count() as u128;
    let total_weight: u128 = usable_members().map(weight_of).sum();
    let total_headroom: u128 = usable_members().filter_map(headroom_of).sum();
    let alpha = u128::from(thousandths(policy.alpha()));

    // Both terms are over `total_weight * headroom_scale * usable_count`.
    let headroom_scale = total_headroom.max(1);
    let proportion = |member| {
        let by_headroom = match headroom_of(member) {
            Some(headroom) if total_headroom > 0 => headroom * heard_count * total_weight,
            _ => headroom_scale * total_weight,
        };
        let by_weight = weight_of(member) * headroom_scale * usable_count;
        alpha * by_headroom + (u128::from(ONE) - alpha) * by_weight
    };
    let members = members.iter().zip(usable);
    members.map(|(member, &usable)| if usable { proportion(member) } else { 0 }).collect()
}
