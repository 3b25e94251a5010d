//! How would a router split a framework's asks among its members?

use std::collections::BTreeMap;

use rota_federation::{Ask, Member, Places, Refusal, Split};
use rota_model::config::FederationPolicy;
use rota_model::{Invalid, Name, limits};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::what_if::json::parse;

/// The position of the home member when the question names none.
const NO_HOME: usize = usize::MAX;
/// Leftovers are dealt at random. With a fixed seed, a question always gets the same answer.
const SEED: u64 = 0;

#[derive(Deserialize)]
struct Question {
    members: Vec<GivenMember>,
    home: Option<Name>,
    headroom_alpha: Option<f64>,
    asks: Vec<GivenAsk>,
}

#[derive(Deserialize)]
struct GivenMember {
    id: Name,
    active: Option<bool>,
    #[serde(default)]
    timed_out: bool,
    weight: Option<f64>,
    headroom_mib: Option<u64>,
    /// Each node's rack.
    #[serde(default)]
    nodes: BTreeMap<Name, Name>,
}

#[derive(Deserialize)]
struct GivenAsk {
    id: u64,
    place: Name,
    count: u32,
}

/// Each member's asks by its name, or the problem with the question as `error`.
pub fn split(question: &str) -> Result<Value, Invalid> {
    let Question { members: mut given, home, headroom_alpha, asks } = parse(question)?;
    given.sort_by(|first, second| first.id.cmp(&second.id));
    let weights = given.iter().filter_map(|member| Some((member.id.clone(), member.weight?)));
    let weights = Some(weights.collect());
    let policy = FederationPolicy { weights, headroom_alpha, ..FederationPolicy::default() };
    let home = given.iter().position(|member| Some(&member.id) == home.as_ref());

    let mut members = Vec::new();
    let mut places = Places::default();
    for (position, member) in given.into_iter().enumerate() {
        if position <= limits::MEMBERS {
            places.set(position, member.nodes);
        }
        members.push(Member {
            name: member.id,
            active: member.active.unwrap_or(true),
            timed_out: member.timed_out,
            headroom: member.headroom_mib,
            load: None,
        });
    }
    let asks: Vec<_> =
        asks.into_iter().map(|GivenAsk { id, place, count }| Ask { id, place, count }).collect();
    let parts = match Split::new(&policy, &members, &places, home.unwrap_or(NO_HOME)) {
        Ok(split) => split.asks(&asks, &mut fastrand::Rng::with_seed(SEED)),
        Err(Refusal::BadPolicy) => return Ok(json!({ "error": "bad_policy" })),
        Err(Refusal::NoActiveMember) => return Ok(json!({ "error": "no_active_member" })),
    };

    let ask_json = |Ask { id, place, count }| json!({ "id": id, "place": place, "count": count });
    let mut answer = Map::new();
    for (member, part) in members.iter().zip(parts) {
        if !part.is_empty() {
            answer.insert(member.name.to_string(), part.into_iter().map(ask_json).collect());
        }
    }
    Ok(answer.into())
}
