//! The stress workload of YARN's locality-multicast policy, for which its own test allows five seconds.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use fastrand::Rng;
use rota_federation::{Ask, Member, Places, Split, apportion};
use rota_model::config::FederationPolicy;
use serde::Serialize;

/// The members are numbered from 0 to `HOME`. Those up to `INACTIVE` have nodes.
const HOME: usize = 6;
const INACTIVE: usize = 3;
const UNWEIGHTED: usize = 4;
/// The first three members report this much headroom, and the others none.
const HEADROOMS: [u64; 3] = [40 << 10, 0, 10 << 10];
const NODES_PER_MEMBER: u8 = 2;
const ASKS: usize = 1000;
const SPLITS: usize = 1000;

const DIVISIONS: usize = 500_000;
const DIVIDEND: u32 = 19;
const WEIGHTS: [u128; 9] = [0, 1, 2, 2, 0, 1, 2, 1, 1];
/// Each weight's exact share of the dividend, rounded down.
const FLOORS: [u32; 9] = [0, 1, 3, 3, 0, 1, 3, 1, 1];

/// The seconds that the two loops took, which include checking each result.
#[derive(Serialize)]
pub struct Figures {
    /// For 1,000 splits of 1,000 asks.
    pub splits_s: f64,
    /// For 500,000 divisions of a count by weights.
    pub divisions_s: f64,
}

/// Fails if an ask is lost, made up or sent to the wrong member.
pub fn run() -> anyhow::Result<Figures> {
    Ok(Figures { splits_s: split_many()?, divisions_s: divide_many()? })
}

fn split_many() -> anyhow::Result<f64> {
    let members: Vec<_> = (0..=HOME).map(numbered_member).collect();
    let places = places();
    let policy = policy();
    let mut rng = Rng::with_seed(1);
    let asks: Vec<_> = (0..ASKS).map(|_| random_ask(&mut rng)).collect();
    let mut expected = Checksum::default();
    for ask in &asks {
        expected.add(ask);
    }

    let began = Instant::now();
    for _ in 0..SPLITS {
        let split =
            Split::new(&policy, &members, &places, HOME).map_err(|error| anyhow!("{error:?}"))?;
        let parts = split.asks(&asks, &mut rng);
        ensure!(
            parts[INACTIVE].is_empty() && parts[UNWEIGHTED].is_empty(),
            "an unusable member got asks"
        );
        let mut found = Checksum::default();
        for (member, part) in parts.iter().enumerate() {
            for ask in part {
                let is_in_place = member == HOME || places.owner(&ask.place) == Some(member);
                ensure!(is_in_place, "{ask:?} went astray");
                found.add(ask);
            }
        }
        ensure!(found == expected, "asks were lost or made up");
    }
    Ok(began.elapsed().as_secs_f64())
}

fn numbered_member(number: usize) -> Member {
    Member {
        name: number.to_string().into(),
        active: number != INACTIVE,
        headroom: HEADROOMS.get(number).copied(),
        ..Member::default()
    }
}

fn places() -> Places {
    let mut places = Places::default();
    for member in 0..=INACTIVE {
        let with_rack = |node| (format!("{member}-{node}").into(), format!("rack{member}").into());
        places.set(member, (0..NODES_PER_MEMBER).map(with_rack));
    }
    places
}

fn policy() -> FederationPolicy {
    let weight = |member| if member == UNWEIGHTED { 0.0 } else { 0.1 };
    let weights = (0..=HOME).map(|member| (member.to_string().into(), weight(member))).collect();
    FederationPolicy { weights: Some(weights), headroom_alpha: Some(1.0), ..Default::default() }
}

fn random_ask(rng: &mut Rng) -> Ask {
    let place = format!("{}-{}", rng.usize(..=INACTIVE), rng.u8(..NODES_PER_MEMBER)).into();
    Ask { id: rng.u64(..20), place, count: rng.u32(..100) }
}

/// What a split must leave as it was.
#[derive(Default, PartialEq)]
struct Checksum {
    /// A bit for each id that some ask has.
    ids: u32,
    count: u32,
}

impl Checksum {
    fn add(&mut self, ask: &Ask) {
        self.ids |= 1 << ask.id;
        self.count += ask.count;
    }
}

fn divide_many() -> anyhow::Result<f64> {
    let began = Instant::now();
    for _ in 0..DIVISIONS {
        let parts = apportion(DIVIDEND, black_box(&WEIGHTS));
        let has_floors = parts.iter().zip(FLOORS).all(|(&part, floor)| part >= floor);
        let is_whole = parts.iter().sum::<u32>() == DIVIDEND;
        ensure!(has_floors && is_whole, "{DIVIDEND} was divided as {parts:?}");
    }
    Ok(began.elapsed().as_secs_f64())
}
