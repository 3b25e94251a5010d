//! Which nodes and devices a step's ranks get.

use std::cmp::Reverse;
use std::collections::HashSet;

use rota_model::Name;
use rota_model::step::{Distribution, StepSpec};
use rota_protocol::step::Share;

use crate::allocation::Host;

/// The place of one rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// A position among the allocation's hosts.
    pub(super) host: usize,
    /// What other steps cannot have while its own runs.
    pub(super) holds: Share,
    pub(super) visible_gpus: u64,
}

/// A host that the step may use.
struct Candidate {
    host: usize,
    /// How many of the step's ranks fit there now.
    room: u32,
    is_included: bool,
    is_idle: bool,
}

/// Places a step beside those that hold `taken` of each host. `None` if there is no room.
pub(super) fn place(
    spec: &StepSpec,
    hosts: &[Host],
    taken: impl Fn(&Host) -> Share,
) -> Option<Vec<Place>> {
    let taken = |host| if spec.overlaps { Share::default() } else { taken(host) };
    let included: HashSet<&Name> = spec.include.iter().collect();
    let excluded: HashSet<&Name> = spec.exclude.iter().collect();
    let mut free: Vec<Share> = hosts.iter().map(|host| left_of(host, taken(host))).collect();

    let mut candidates = Vec::new();
    for (position, host) in hosts.iter().enumerate().skip(spec.skip_nodes as usize) {
        let room = room_for_ranks(spec, host, free[position]);
        if room > 0 && !excluded.contains(&host.node) {
            let is_included = included.contains(&host.node);
            let is_idle = taken(host) == Share::default();
            candidates.push(Candidate { host: position, room, is_included, is_idle });
        }
    }
    if candidates.iter().filter(|candidate| candidate.is_included).count() < included.len() {
        return None;
    }

    let host_of_rank = match &spec.distribution {
        Distribution::Listed(nodes) => follow_list(nodes, hosts, candidates)?,
        Distribution::Cyclic(turn) => deal(spec.ranks, *turn, &choose(spec, candidates)?),
        Distribution::Block => {
            let mut dealt = deal(spec.ranks, 1, &choose(spec, candidates)?);
            dealt.sort_unstable();
            dealt
        }
    };
    // The GPUs that the step's ranks share on each host, once it has one there.
    let mut shared_gpus = vec![None; hosts.len()];
    let place_rank =
        |host: usize| take_share(spec, host, &hosts[host], &mut free[host], &mut shared_gpus[host]);
    Some(host_of_rank.into_iter().map(place_rank).collect())
}

/// Says why a step could not run even if it had the allocation to itself.
pub(super) fn explain_refusal(spec: &StepSpec, hosts: &[Host]) -> String {
    let listed = match &spec.distribution {
        Distribution::Listed(nodes) => &nodes[..],
        _ => &[],
    };
    let nodes: HashSet<&Name> = hosts.iter().map(|host| &host.node).collect();
    if let Some(node) = spec.include.iter().chain(listed).find(|node| !nodes.contains(node)) {
        return format!("the job does not have node {node}");
    }
    if spec.least_nodes as usize > hosts.len() {
        return format!(
            "the step needs {} nodes, and the job has {}",
            spec.least_nodes,
            hosts.len()
        );
    }
    let has: u64 = hosts.iter().map(|host| u64::from(host.cpus())).sum();
    let needs = u64::from(spec.ranks) * u64::from(spec.cpus_per_rank.max(1));
    if needs > has && !spec.overcommits {
        return format!("the step needs {needs} CPUs, and the job has {has}");
    }
    "the nodes that the step may use lack the CPUs, GPUs or memory for it; ask for less".to_owned()
}

fn left_of(host: &Host, taken: Share) -> Share {
    // A job that is resized, or was begun by an older release, may have less than its steps hold.
    Share {
        cpus: host.cpus().saturating_sub(taken.cpus),
        memory_mib: host.amount.memory_mib.saturating_sub(taken.memory_mib),
        gpus: host.gpus & !taken.gpus,
    }
}

fn room_for_ranks(spec: &StepSpec, host: &Host, free: Share) -> u32 {
    let gpus = free.gpus.count_ones();
    // A job that asked for no memory has no limit on it.
    let memory_mib = if host.amount.memory_mib == 0 { u64::MAX } else { free.memory_mib };
    if free.cpus == 0 || gpus < spec.gpus_per_node || memory_mib < spec.memory_mib_per_node {
        return 0;
    }
    let by_memory = memory_mib.checked_div(spec.memory_mib_per_rank);
    let bounds = [
        (!spec.overcommits).then(|| free.cpus / spec.cpus_per_rank.max(1)),
        gpus.checked_div(spec.gpus_per_rank),
        by_memory.and_then(|ranks| ranks.try_into().ok()),
        spec.most_ranks_per_node,
    ];
    bounds.into_iter().flatten().fold(spec.ranks, u32::min)
}

/// The hosts that the step uses, in the allocation's order. It takes as many as it may, and idle
/// ones first. A step that names nodes keeps to them if they are enough.
fn choose(spec: &StepSpec, mut candidates: Vec<Candidate>) -> Option<Vec<Candidate>> {
    let included = candidates.iter().filter(|candidate| candidate.is_included).count();
    let least = included.max(spec.least_nodes as usize).max(1);
    let most = candidates.len().min(spec.most_nodes.unwrap_or(u32::MAX).min(spec.ranks) as usize);
    if most < least {
        return None;
    }
    let is_enough = |chosen: &[Candidate]| {
        chosen.iter().map(|candidate| u64::from(candidate.room)).sum::<u64>() >= spec.ranks.into()
    };

    candidates.sort_by_key(|candidate| (!candidate.is_included, !candidate.is_idle));
    let keeps_to_included = included == least && is_enough(&candidates[..least]);
    let count = if keeps_to_included { least } else { most };
    if !is_enough(&candidates[..count]) {
        candidates.sort_by_key(|candidate| (!candidate.is_included, Reverse(candidate.room)));
    }
    candidates.truncate(count);
    candidates.sort_by_key(|candidate| candidate.host);
    is_enough(&candidates).then_some(candidates)
}

/// The host of each rank. The hosts take turns, and one that is full drops out.
fn deal(ranks: u32, turn: u32, chosen: &[Candidate]) -> Vec<usize> {
    let mut open: Vec<(usize, u32)> = chosen.iter().map(|one| (one.host, one.room)).collect();
    let mut dealt = Vec::new();
    while dealt.len() < ranks as usize {
        for (host, room) in &mut open {
            let count = turn.max(1).min(*room).min(ranks - dealt.len() as u32);
            dealt.extend(std::iter::repeat_n(*host, count as usize));
            *room -= count;
        }
        open.retain(|&(_, room)| room > 0);
    }
    dealt
}

fn follow_list(nodes: &[Name], hosts: &[Host], candidates: Vec<Candidate>) -> Option<Vec<usize>> {
    let named = |candidate: Candidate| (&hosts[candidate.host].node, candidate);
    let mut by_node: foldhash::HashMap<_, _> = candidates.into_iter().map(named).collect();
    let take_room = |node| {
        let candidate = by_node.get_mut(node)?;
        candidate.room = candidate.room.checked_sub(1)?;
        Some(candidate.host)
    };
    nodes.iter().map(take_room).collect()
}

/// Takes one rank's share out of `free`. What the step has per node goes with its first rank there.
fn take_share(
    spec: &StepSpec,
    position: usize,
    host: &Host,
    free: &mut Share,
    shared_gpus: &mut Option<u64>,
) -> Place {
    let mut holds = Share {
        cpus: spec.cpus_per_rank.max(1).min(free.cpus),
        memory_mib: spec.memory_mib_per_rank,
        gpus: 0,
    };
    if shared_gpus.is_none() {
        holds.memory_mib = holds.memory_mib.max(spec.memory_mib_per_node);
        *shared_gpus = Some(lowest_bits(free.gpus, spec.gpus_per_node));
    }
    holds.gpus = match spec.gpus_per_rank {
        0 => shared_gpus.unwrap_or(0),
        count => lowest_bits(free.gpus, count),
    };
    let visible_gpus = if holds.gpus == 0 { host.gpus } else { holds.gpus };

    holds.gpus &= free.gpus;
    holds.memory_mib = holds.memory_mib.min(free.memory_mib);
    free.cpus -= holds.cpus;
    free.memory_mib -= holds.memory_mib;
    free.gpus &= !holds.gpus;
    let holds = if spec.overlaps { Share::default() } else { holds };
    Place { host: position, holds, visible_gpus }
}

fn lowest_bits(mask: u64, count: u32) -> u64 {
    let bits = (0..u64::BITS).map(|position| 1 << position).filter(|bit| mask & bit != 0);
    bits.take(count as usize).sum()
}

#[cfg(test)]
mod tests {
    use rota_model::Amount;

    use super::*;

    /// Hosts `a`, `b`, ... with these CPUs, and 100 MiB and two GPUs each.
    fn hosts(cpus: &[u64]) -> Vec<Host> {
        let host = |(&cpus, member): (&u64, u32)| Host {
            member,
            node: char::from(b'a' + member as u8).to_string().into(),
            amount: Amount::cpus(cpus).with_memory_mib(100),
            gpus: 0b110,
        };
        cpus.iter().zip(0..).map(host).collect()
    }

    /// The node of each rank, when other steps hold `busy` CPUs of each host.
    fn placed(spec: &StepSpec, cpus: &[u64], busy: &[u32]) -> Option<String> {
        let hosts = hosts(cpus);
        let taken = |host: &Host| Share {
            cpus: busy.get(host.member as usize).copied().unwrap_or(0),
            ..Share::default()
        };
        let places = place(spec, &hosts, taken)?;
        Some(places.iter().map(|place| hosts[place.host].node.as_str()).collect())
    }

    fn ranks(ranks: u32) -> StepSpec {
        StepSpec { ranks, ..StepSpec::default() }
    }

    #[test]
    fn ranks_spread_over_every_node_that_has_room() {
        assert_eq!(placed(&ranks(4), &[2, 2, 2], &[]).unwrap(), "aabc");
        assert_eq!(placed(&ranks(5), &[1, 4], &[]).unwrap(), "abbbb");
        assert_eq!(placed(&ranks(1), &[2, 2], &[1]).unwrap(), "b");
        assert_eq!(placed(&ranks(3), &[2, 2], &[1, 1]), None);
        let on_one_node = StepSpec { most_nodes: Some(1), ..ranks(3) };
        assert_eq!(placed(&on_one_node, &[2, 4], &[0, 1]).unwrap(), "bbb");
    }

    #[test]
    fn options_choose_the_nodes_and_the_order() {
        let check =
            |spec, expected: &str| assert_eq!(placed(&spec, &[4, 4], &[]).unwrap(), expected);
        check(StepSpec { distribution: Distribution::Cyclic(1), ..ranks(5) }, "ababa");
        check(StepSpec { distribution: Distribution::Cyclic(2), ..ranks(5) }, "aabba");
        let listed = Distribution::Listed(["b", "b", "a"].map(Name::from).into());
        check(StepSpec { distribution: listed, ..ranks(3) }, "bba");
        check(StepSpec { include: vec!["b".into()], ..ranks(3) }, "bbb");
        check(StepSpec { include: vec!["b".into()], ..ranks(5) }, "aaabb");
        check(StepSpec { exclude: vec!["a".into()], ..ranks(2) }, "bb");
        check(StepSpec { skip_nodes: 1, ..ranks(2) }, "bb");
        check(StepSpec { overcommits: true, ..ranks(10) }, "aaaaabbbbb");
        assert_eq!(placed(&StepSpec { overlaps: true, ..ranks(2) }, &[2], &[2]).unwrap(), "aa");
    }

    #[test]
    fn a_rank_sees_its_own_gpus_or_its_steps_or_else_all() {
        let visible = |spec| {
            let places = place(&spec, &hosts(&[2]), |_| Share::default()).unwrap();
            places.iter().map(|place| place.visible_gpus).collect::<Vec<_>>()
        };
        assert_eq!(visible(StepSpec { gpus_per_rank: 1, ..ranks(2) }), [0b010, 0b100]);
        assert_eq!(visible(StepSpec { gpus_per_node: 1, ..ranks(2) }), [0b010, 0b010]);
        assert_eq!(visible(ranks(2)), [0b110, 0b110]);
    }

    #[test]
    fn random_steps_never_hold_the_same_thing_twice() {
        let mut rng = fastrand::Rng::with_seed(21);
        let mut placed_steps = 0;
        for _ in 0..2000 {
            let hosts = hosts(&[rng.u64(1..6), rng.u64(1..6), rng.u64(1..6)]);
            let mut taken = [Share::default(); 3];
            for _ in 0..4 {
                let spec = StepSpec {
                    least_nodes: rng.u32(..3),
                    most_nodes: rng.bool().then(|| rng.u32(..4)),
                    most_ranks_per_node: rng.bool().then(|| rng.u32(..4)),
                    cpus_per_rank: rng.u32(..3),
                    gpus_per_rank: rng.u32(..4) / 3,
                    gpus_per_node: rng.u32(..4) / 3,
                    memory_mib_per_rank: 30 * rng.u64(..2),
                    overcommits: rng.u8(..8) == 0,
                    ..ranks(rng.u32(1..5))
                };
                let Some(places) = place(&spec, &hosts, |host| taken[host.member as usize]) else {
                    continue;
                };
                placed_steps += 1;
                let nodes = places.iter().map(|place| place.host).collect::<HashSet<_>>().len();
                assert_eq!(places.len(), spec.ranks as usize);
                assert!(
                    (spec.least_nodes..=spec.most_nodes.unwrap_or(3)).contains(&(nodes as u32))
                );
                for Place { host, holds, .. } in places {
                    assert_eq!(taken[host].gpus & holds.gpus, 0);
                    taken[host].add(holds);
                    assert!(
                        taken[host].cpus <= hosts[host].cpus() && taken[host].memory_mib <= 100
                    );
                    assert!(spec.overcommits || holds.cpus == spec.cpus_per_rank.max(1));
                }
            }
        }
        assert!(placed_steps > 1000);
    }
}
