//! Choosing a job's home: the member that gets whatever is not sent elsewhere.

use std::cmp::Reverse;

use rota_model::Name;
use rota_model::config::{FederationPolicy, Router};

use crate::weights::{draw, weight};
use crate::{Member, Places};

/// A home for a job or a reservation, among the members that are active and answering.
pub fn route(
    policy: &FederationPolicy,
    members: &[Member],
    places: &Places,
    prefer: &[Name],
    rng: &mut fastrand::Rng,
) -> Option<usize> {
    let routing_weight = |member: &Member| {
        if member.is_answering() { weight(policy.for_routing(), member) } else { 0 }
    };
    let weights: Vec<_> = members.iter().map(routing_weight).collect();
    let is_candidate = |&member: &usize| weights[member] > 0;
    match policy.router {
        Router::Weighted => draw(&weights, rng),
        Router::Load => {
            // Among equals, `min_by_key` takes the first, where `max_by_key` would take the last.
            let candidates = (0..members.len()).filter(is_candidate);
            candidates.min_by_key(|&member| Reverse(members[member].headroom))
        }
        Router::Locality => {
            let mut owners = prefer.iter().filter_map(|node| places.owner(node));
            owners.find(is_candidate).or_else(|| draw(&weights, rng))
        }
    }
}
