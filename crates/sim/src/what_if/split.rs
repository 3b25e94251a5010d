use std::collections::BTreeMap;

use rota_federation::{Ask, Member, Places, Refusal, Split};
use rota_model::config::FederationPolicy;
use rota_model::{Invalid, Name};
use serde::Deserialize;
use serde_json::{Value, json};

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

pub fn split(question: &str) -> Result<Value, Invalid> {
    let Question { members: mut given, home, headroom_alpha, asks } = super::parse(question)?;
    given.sort_by(|a, b| a.id.cmp(&b.id));
    let weights = Some(given.iter().filter_map(|it| Some((it.id.clone(), it.weight?))).collect());
    let policy = FederationPolicy { weights, headroom_alpha, ..FederationPolicy::default() };
    let home = given.iter().position(|it| Some(&it.id) == home.as_ref()).unwrap_or(usize::MAX);
    let (mut members, mut places) = (Vec::new(), Places::default());
    for GivenMember { id: name, active, timed_out, headroom_mib: headroom, nodes, .. } in given {
        if members.len() <= rota_model::limits::MEMBERS {
            places.set(members.len(), nodes);
        }
        members.push(Member {
            name,
            active: active != Some(false),
            timed_out,
            headroom,
            load: None,
        });
    }
    let asks: Vec<_> =
        asks.into_iter().map(|GivenAsk { id, place, count }| Ask { id, place, count }).collect();
    let parts = match Split::new(&policy, &members, &places, home) {
        Ok(split) => split.asks(&asks, &mut fastrand::Rng::with_seed(0)),
        Err(Refusal::BadPolicy) => return Ok(json!({ "error": "bad_policy" })),
        Err(Refusal::NoActiveMember) => return Ok(json!({ "error": "no_active_member" })),
    };
    let ask = |Ask { id, place, count }| json!({ "id": id, "place": place, "count": count });
    let given = members.iter().zip(parts).filter(|(_, part)| !part.is_empty());
    Ok(given
        .map(|(member, part)| (member.name.as_str(), part.into_iter().map(ask).collect::<Value>()))
        .collect())
}
