use foldhash::{HashMap, HashSet};
use rota_model::Name;
use rota_model::config::{FederationPolicy, Splitter};

use crate::{Member, Places, apportion, draw, thousandths, weight};

const ANYWHERE: &str = "*";
/// With the limits on weights and on members, this keeps the sums within 96 bits.
const MOST_HEADROOM: u64 = u32::MAX as u64;

/// Asks with one id describe the same tasks: `*` has the total, and nodes and racks say
/// where they would best run. A count of 0 cancels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub id: u64,
    pub place: Name,
    pub count: u32,
}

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
    usable: Vec<bool>,
    /// Home, if that is usable.
    fallback: usize,
    /// For asks that may run anywhere.
    proportions: Vec<u128>,
}

impl<'a> Split<'a> {
    pub fn new(
        policy: &'a FederationPolicy,
        members: &'a [Member],
        places: &'a Places,
        home: usize,
    ) -> Result<Self, Refusal> {
        let is_member = |name: &Name| members.iter().any(|it| it.name == *name);
        if policy.validate(is_member).is_err()
            || home >= members.len()
            || members.len() > rota_model::limits::MEMBERS
        {
            return Err(Refusal::BadPolicy);
        }
        let is_in = |at: usize, member: &Member| match policy.splitter {
            Splitter::Home => member.active && at == home,
            Splitter::LocalityMulticast => {
                member.active && weight(policy.weights.as_ref(), member) > 0
            }
        };
        let any_answers = members.iter().enumerate().any(|(at, it)| is_in(at, it) && !it.timed_out);
        let is_usable =
            |(at, it): (usize, &Member)| is_in(at, it) && !(it.timed_out && any_answers);
        let usable: Vec<_> = members.iter().enumerate().map(is_usable).collect();
        let first = usable.iter().position(|&it| it).ok_or(Refusal::NoActiveMember)?;
        let (fallback, proportions) =
            (if usable[home] { home } else { first }, proportions(policy, members, &usable));
        Ok(Self { policy, members, places, usable, fallback, proportions })
    }

    /// Each member's asks.
    pub fn asks(&self, asks: &[Ask], rng: &mut fastrand::Rng) -> Vec<Vec<Ask>> {
        let mut parts = vec![Vec::new(); self.members.len()];
        if self.policy.splitter == Splitter::Home {
            parts[self.fallback] = asks.to_vec();
            return parts;
        }
        let (mut near_nodes, mut racks) = (HashMap::<u64, Vec<u128>>::default(), Vec::new());
        for ask in asks.iter().filter(|ask| ask.place != ANYWHERE) {
            match self.for_node(&ask.place, rng) {
                Some(member) => {
                    near_nodes.entry(ask.id).or_insert_with(|| vec![0; parts.len()])[member] +=
                        u128::from(ask.count);
                    parts[member].push(ask.clone());
                }
                None => racks.push(ask),
            }
        }
        for ask in asks.iter().filter(|ask| ask.place == ANYWHERE) {
            let near = near_nodes.get(&ask.id).filter(|counts| counts.iter().any(|&it| it > 0));
            let counts = apportion(ask.count, near.unwrap_or(&self.proportions));
            for ((part, member), count) in parts.iter_mut().zip(self.members).zip(counts) {
                let is_cancelled = ask.count == 0 && member.headroom.is_some();
                part.extend((count > 0 || is_cancelled).then(|| Ask { count, ..ask.clone() }));
            }
        }
        if !racks.is_empty() {
            self.add_racks(&racks, &mut parts);
        }
        parts
    }

    /// A rack ask goes only where something else of its id does.
    fn add_racks(&self, asks: &[&Ask], parts: &mut [Vec<Ask>]) {
        let ids: Vec<HashSet<_>> =
            parts.iter().map(|part| part.iter().map(|it| it.id).collect()).collect();
        for &ask in asks {
            let mut owners =
                self.places.racks[&ask.place].iter().copied().filter(|&it| self.usable[it]);
            let first = owners.next().unwrap_or(self.fallback);
            for member in owners.chain([first]).filter(|&it| ids[it].contains(&ask.id)) {
                parts[member].push(ask.clone());
            }
        }
    }

    /// Who gets an ask for this place. `None` if it is a rack; an unknown name counts as a node.
    pub fn for_node(&self, place: &str, rng: &mut fastrand::Rng) -> Option<usize> {
        match self.places.owner(place) {
            Some(owner) => Some(self.rerouted(owner, rng)),
            None if self.places.racks.contains_key(place) => None,
            None => Some(self.fallback),
        }
    }

    fn rerouted(&self, owner: usize, rng: &mut fastrand::Rng) -> usize {
        let Some(threshold) = self.policy.reroute_above else {
            return if self.usable[owner] { owner } else { self.fallback };
        };
        let loads =
            self.members.iter().zip(&self.usable).map(|(it, &usable)| usable.then_some(it.load));
        let is_busiest =
            |load| load >= threshold && loads.clone().all(|other| other <= Some(Some(load)));
        if self.usable[owner] && !self.members[owner].load.is_some_and(is_busiest) {
            return owner;
        }
        let odds = |load: Option<u64>| (threshold as f64 / load.unwrap_or(0) as f64).min(2.0);
        let weights: Vec<_> =
            loads.map(|load| load.map_or(0, |it| (odds(it) * 1e9) as u64)).collect();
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
        let before = handed.iter().zip(&self.usable).filter(|(_, usable)| **usable).map(|it| it.0);
        let whole = u32::try_from(before.sum::<u64>() + u64::from(more)).unwrap_or(u32::MAX);
        let ask = |place: &Name, count| Ask { id: 0, place: place.clone(), count };
        let asks = prefer.iter().map(|place| ask(place, 1)).chain([ask(&ANYWHERE.into(), whole)]);
        let count =
            |part: &Vec<Ask>| part.iter().find(|it| it.place == ANYWHERE).map_or(0, |it| it.count);
        let parts: Vec<_> = self.asks(&asks.collect::<Vec<_>>(), rng).iter().map(count).collect();
        let short = |(&part, &had): (&u32, &u64)| u64::from(part).saturating_sub(had).into();
        let shortfalls: Vec<u128> = parts.iter().zip(handed).map(short).collect();
        apportion(
            more,
            if shortfalls.iter().any(|&it| it > 0) { &shortfalls } else { &self.proportions },
        )
    }
}

/// `alpha * h + (1 - alpha) * weight / weights`, over a common denominator. With K of the N usable
/// members heard from, `h` is `headroom / headrooms * K / N`, or `1 / N` where that is not known.
fn proportions(policy: &FederationPolicy, members: &[Member], usable: &[bool]) -> Vec<u128> {
    let chosen = || members.iter().zip(usable).filter(|(_, usable)| **usable).map(|it| it.0);
    let weight = |member| u128::from(weight(policy.weights.as_ref(), member).max(1));
    let headroom = |member: &Member| member.headroom.map(|it| u128::from(it.min(MOST_HEADROOM)));
    let (all, heard) = (chosen().count() as u128, chosen().filter_map(headroom).count() as u128);
    let (weights, headrooms) =
        (chosen().map(weight).sum::<u128>(), chosen().filter_map(headroom).sum::<u128>());
    let alpha = policy.headroom_alpha.unwrap_or(if policy.weights.is_some() { 0.0 } else { 1.0 });
    let (alpha, scale) = (u128::from(thousandths(alpha)), headrooms.max(1));
    let proportion = |member| {
        let h = headroom(member).filter(|_| headrooms > 0).map_or(scale, |own| own * heard);
        alpha * h * weights + (1000 - alpha) * weight(member) * scale * all
    };
    members
        .iter()
        .zip(usable)
        .map(|(member, &usable)| if usable { proportion(member) } else { 0 })
        .collect()
}
