//! The stress workload of YARN's locality-multicast policy, for which its own test allows five seconds.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use rota_federation::{Ask, Member, Places, Split, apportion};
use rota_model::config::FederationPolicy;
use serde_json::json;

use crate::output::Format;

const HOME: usize = 6;
const INACTIVE: usize = 3;
const UNWEIGHTED: usize = 4;

/// The times include checking each result.
pub(super) fn run(format: Format) -> anyhow::Result<()> {
    let (splits_s, divisions_s) = (split_many()?, divide_many()?);
    format.print(&json!({ "splits_s": splits_s, "divisions_s": divisions_s }), |_| {
        format!("1,000 splits of 1,000 asks took {splits_s:.3} s, and 500,000 divisions {divisions_s:.3} s")
    })
}

fn split_many() -> anyhow::Result<f64> {
    let member = |at: usize| Member {
        name: at.to_string().into(),
        active: at != INACTIVE,
        headroom: [40 << 10, 0, 10 << 10].get(at).copied(),
        ..Member::default()
    };
    let (members, mut places) = ((0..=HOME).map(member).collect::<Vec<_>>(), Places::default());
    let nodes = |at| [0, 1].map(|node| (format!("{at}-{node}").into(), format!("rack{at}").into()));
    (0..=INACTIVE).for_each(|at| places.set(at, nodes(at)));
    let weights =
        (0..=HOME).map(|at| (members[at].name.clone(), if at == UNWEIGHTED { 0.0 } else { 0.1 }));
    let policy = FederationPolicy {
        weights: Some(weights.collect()),
        headroom_alpha: Some(1.0),
        ..Default::default()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let ask = |_| {
        let place = format!("{}-{}", rng.usize(..=INACTIVE), rng.u8(..2)).into();
        Ask { id: rng.u64(..20), place, count: rng.u32(..100) }
    };
    let asks: Vec<_> = (0..1000).map(ask).collect();
    let ids: u32 = asks.iter().map(|ask| 1 << ask.id).collect::<BTreeSet<u32>>().iter().sum();
    let (total, began) = (asks.iter().map(|ask| ask.count).sum::<u32>(), Instant::now());
    for _ in 0..1000 {
        let split = Split::new(&policy, &members, &places, HOME).map_err(|it| anyhow!("{it:?}"))?;
        let (parts, mut seen, mut sum) = (split.asks(&asks, &mut rng), 0, 0);
        ensure!(
            parts[INACTIVE].is_empty() && parts[UNWEIGHTED].is_empty(),
            "an unusable member got asks"
        );
        for (at, part) in parts.iter().enumerate() {
            for ask in part {
                ensure!(at == HOME || places.owner(&ask.place) == Some(at), "{ask:?} went astray");
                (seen, sum) = (seen | 1 << ask.id, sum + ask.count);
            }
        }
        ensure!((seen, sum) == (ids, total), "asks were lost or made up");
    }
    Ok(began.elapsed().as_secs_f64())
}

fn divide_many() -> anyhow::Result<f64> {
    let began = Instant::now();
    for _ in 0..500_000 {
        let parts = apportion(19, std::hint::black_box(&[0, 1, 2, 2, 0, 1, 2, 1, 1]));
        let has_floors =
            parts.iter().zip([0, 1, 3, 3, 0, 1, 3, 1, 1]).all(|(&part, floor)| part >= floor);
        ensure!(has_floors && parts.iter().sum::<u32>() == 19, "19 was divided as {parts:?}");
    }
    Ok(began.elapsed().as_secs_f64())
}
