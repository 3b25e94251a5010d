//! What would each pool's share be?

use rota_model::{Invalid, invalid};
use rota_scheduler::shares::{Contender, Load};
use serde::Deserialize;
use serde_json::Value;

use crate::what_if::json::{Size, parse, size_json};

const LARGEST_WEIGHT: f64 = 1e9;

#[derive(Deserialize)]
struct Question {
    total: Size,
    pools: Vec<GivenPool>,
}

#[derive(Deserialize)]
struct GivenPool {
    name: String,
    weight: Option<f64>,
    #[serde(default)]
    priority: i16,
    min: Option<Size>,
    max: Option<Size>,
    demand: Option<Size>,
}

/// Each pool's share, by its name.
pub fn shares(question: &str) -> Result<Value, Invalid> {
    let Question { total, mut pools } = parse(question)?;
    // By name, a parent comes before its children.
    pools.sort_by(|first, second| first.name.cmp(&second.name));
    if let Some(pair) = pools.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(invalid!("pool {:?} is listed twice; remove one", pair[0].name));
    }
    let contenders: Result<Vec<_>, _> = pools.iter().map(|pool| contender(pool, &pools)).collect();
    let shares = rota_scheduler::shares::shares(Load::new(total.amount(), 0), &contenders?);
    let named = pools.into_iter().zip(shares);
    Ok(named.map(|(pool, share)| (pool.name, size_json(share.amount()))).collect())
}

fn contender(pool: &GivenPool, sorted: &[GivenPool]) -> Result<Contender, Invalid> {
    let name = &pool.name;
    let weight = pool.weight.unwrap_or(1.0);
    if !(0.0..=LARGEST_WEIGHT).contains(&weight) {
        return Err(invalid!("the weight of pool {name:?} must be from 0 to a billion"));
    }
    let position_of = |parent: &str| {
        let found = sorted.binary_search_by(|other| other.name.as_str().cmp(parent));
        found.map_err(|_| invalid!("pool {name:?} has no parent; list {parent:?} too"))
    };
    Ok(Contender {
        parent: name.rsplit_once('.').map(|(parent, _)| position_of(parent)).transpose()?,
        weight,
        priority: pool.priority,
        min: Load::new(pool.min.unwrap_or_default().amount(), 0),
        max: Load::new(pool.max.unwrap_or_default().ceiling(), u64::MAX),
        demand: Load::new(pool.demand.unwrap_or_default().amount(), 0),
    })
}
