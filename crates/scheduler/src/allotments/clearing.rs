//! Preempting the borrowers of room that open allotments await.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::calendar::{Ceiling, MARGIN, Subject};
use crate::decisions::Decisions;
use crate::keys::{GrantKey, NodeKey};
use crate::room::Room;
use crate::scheduler::Scheduler;
use crate::state::allotments::{Cover, OpenKey};

/// Looking for borrowers reads the whole ledger, so unless an allotment opens or closes it is done
/// no more often than this many milliseconds.
pub(super) const PERIOD: i64 = 250;

/// Room that an open allotment needs and has not been able to grant.
pub(super) struct Awaited {
    pub(super) key: OpenKey,
    pub(super) limit: Limit,
    pub(super) room: Room,
    /// The allotment's time.
    pub(super) span: Range<i64>,
    /// False if the room is known to be free, and withheld.
    pub(super) may_be_short: bool,
}

/// What the room is a part of.
pub(super) enum Limit {
    Node(NodeKey),
    Ceiling(Ceiling),
}

/// One node or ceiling: what is awaited of it, and the grants that use it.
#[derive(Default)]
struct Contest {
    total: Room,
    /// In the order of service.
    awaited: Vec<Awaited>,
    grants: Vec<(GrantKey, Room)>,
}

/// What will have become of a grant by the time that its room is needed.
#[derive(PartialEq, Eq)]
enum Fate {
    Gone,
    Stays,
    /// It stays unless it is preempted.
    Borrows,
}

impl Scheduler {
    /// Preempts each borrower that must be told now to be gone when its room is needed, and sets
    /// the alarm for the others.
    pub(super) fn clear_room(
        &mut self,
        now: i64,
        awaited: Vec<Awaited>,
        decisions: &mut Decisions,
    ) {
        if !awaited.iter().any(|awaited| awaited.may_be_short) {
            return;
        }
        if let Some(next) = self.allotments.next_clearing.filter(|&next| now < next) {
            self.allotments.wake_by(next);
            return;
        }
        self.allotments.next_clearing = Some(now + PERIOD);
        for contest in self.contests(awaited) {
            for index in 0..contest.awaited.len() {
                let needed_at = contest.awaited[index].span.start.max(now);
                for victim in self.victims_for(now, &contest, index) {
                    let due = needed_at - self.grace(self.demand_of(victim)) - MARGIN;
                    if due <= now {
                        self.preempt_for_allotment(now, victim, decisions);
                    } else {
                        self.allotments.wake_by(due);
                    }
                }
            }
        }
    }

    /// Groups the awaited room by node and by ceiling, each with the grants that use it. Nodes come
    /// first, since a borrower that leaves a node may free a ceiling too.
    fn contests(&self, awaited: Vec<Awaited>) -> Vec<Contest> {
        let mut nodes: BTreeMap<NodeKey, Contest> = BTreeMap::new();
        let mut ceilings: BTreeMap<Subject, Contest> = BTreeMap::new();
        for awaited in awaited {
            let (contest, total) = match &awaited.limit {
                Limit::Node(node) => {
                    (nodes.entry(*node).or_default(), self.nodes.total(*node).clone())
                }
                Limit::Ceiling(ceiling) => (
                    ceilings.entry(ceiling.subject.clone()).or_default(),
                    Room::under_ceiling(ceiling.limit),
                ),
            };
            contest.total = total;
            contest.awaited.push(awaited);
        }
        nodes.retain(|_, contest| contest.awaited.iter().any(|awaited| awaited.may_be_short));
        ceilings.retain(|_, contest| contest.awaited.iter().any(|awaited| awaited.may_be_short));

        for (grant, entry) in &self.ledger.entries {
            if let Some(contest) = nodes.get_mut(&entry.node) {
                contest.grants.push((grant, self.room_of(grant)));
            }
            for (subject, contest) in &mut ceilings {
                if self.is_under(self.demands[entry.demand].account, subject) {
                    contest.grants.push((grant, Room::under_ceiling(self.room_of(grant).amount())));
                }
            }
        }
        nodes.into_values().chain(ceilings.into_values()).collect()
    }

    /// The borrowers that must go for one awaited room, after those that are ahead of it.
    fn victims_for(&self, now: i64, contest: &Contest, index: usize) -> Vec<GrantKey> {
        let wanted = &contest.awaited[index];
        let needed_at = wanted.span.start.max(now);
        let mut room = contest.total.clone();
        for (other_index, other) in contest.awaited.iter().enumerate() {
            let begins_no_later = other.span.start.max(now) <= needed_at;
            if other_index != index
                && begins_no_later
                && needed_at < self.in_the_way_until(other.key, other.span.end, wanted)
            {
                room.subtract(&other.room);
            }
        }
        let mut borrowers = Vec::new();
        for (grant, taken) in &contest.grants {
            let fate = self.fate(*grant, now, wanted);
            if fate != Fate::Gone {
                room.subtract(taken);
            }
            if fate == Fate::Borrows {
                borrowers.push((*grant, taken));
            }
        }
        // Those that stop soonest go first, then those outside any reservation, then the newest.
        borrowers.sort_by_key(|&(grant, _)| {
            let demand = self.demand_of(grant);
            let grace = self.grace(demand).max(self.cluster_grace());
            (
                grace,
                self.session(demand).spec.reservation.is_some(),
                Reverse((self.ledger[grant].since, grant)),
            )
        });

        let mut chosen = Vec::new();
        for (grant, taken) in borrowers {
            if room.lacks_some_of(&wanted.room, taken) {
                room.add(taken);
                chosen.push((grant, taken));
            }
        }
        // Oldest first, spare each one whose room is not needed after all.
        let mut victims = Vec::new();
        for (grant, taken) in chosen.into_iter().rev() {
            room.subtract(taken);
            if room.lacks_some_of(&wanted.room, taken) {
                room.add(taken);
                victims.push(grant);
            }
        }
        victims
    }

    /// Until when the room of an allotment that ends at `end` may be in use, as far as `wanted` must
    /// allow for. Its guard allows for the tasks of other reservations to be slow to stop.
    fn in_the_way_until(&self, key: OpenKey, end: i64, wanted: &Awaited) -> i64 {
        if key.id == wanted.key.id {
            end
        } else {
            end + self.allotments.layout(wanted.key.id).guard
        }
    }

    fn fate(&self, grant: GrantKey, now: i64, wanted: &Awaited) -> Fate {
        let needed_at = wanted.span.start.max(now);
        let entry = &self.ledger[grant];
        let demand = self.demand_of(grant);
        let grace = self.grace(demand);
        let is_slow = grace > self.cluster_grace();
        let limit_end = self.allotments.wall(demand.end_if_started(entry.since));
        let cover = self.allotments.covers.get(&grant);
        if cover.is_some_and(|cover| cover.end > needed_at) {
            // If it ends sooner, the next task of its allotment takes its place.
            return Fate::Stays;
        }
        if limit_end.saturating_add(grace) <= needed_at {
            let may_be_replaced = cover.is_some_and(|cover| {
                self.in_the_way_until(cover.open, cover.end, wanted) > needed_at
            });
            return if may_be_replaced { Fate::Stays } else { Fate::Gone };
        }
        if entry.is_revoked {
            // When one was preempted for a share is not known, so it may have been just now.
            let stopping = self.allotments.stopping.get(&grant);
            let gone_by = stopping.map_or(now + grace, |stopping| stopping.gone_by);
            let is_soon_enough = gone_by <= needed_at.max(now + self.cluster_grace());
            return if is_soon_enough { Fate::Gone } else { Fate::Stays };
        }
        let is_pinned = self.allotments.is_pinned(entry.node, grant);
        let outlasts = |cover: &Cover| {
            let end = self.allotments.open[&cover.open].end_with_allowance();
            limit_end.saturating_add(grace - self.cluster_grace()) > end
        };
        match cover {
            _ if is_pinned => Fate::Stays,
            Some(cover) if is_slow && outlasts(cover) => Fate::Borrows,
            Some(cover) if self.in_the_way_until(cover.open, cover.end, wanted) > needed_at => {
                Fate::Stays
            }
            // It is looked at again when its allotment ends.
            Some(_) => Fate::Gone,
            None => Fate::Borrows,
        }
    }
}
