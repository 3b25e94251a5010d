use std::cmp::Reverse;

use rota_model::Name;
use rota_model::config::{FederationPolicy, Router};

use crate::{Member, Places, draw, weight};

/// A home for a job or a reservation, among the members that are active and answering.
pub fn route(
    policy: &FederationPolicy,
    members: &[Member],
    places: &Places,
    prefer: &[Name],
    rng: &mut fastrand::Rng,
) -> Option<usize> {
    let weight =
        |it: &Member| if it.active && !it.timed_out { weight(policy.for_routing(), it) } else { 0 };
    let weights: Vec<_> = members.iter().map(weight).collect();
    let is_open = |&at: &usize| weights[at] > 0;
    match policy.router {
        Router::Weighted => draw(&weights, rng),
        Router::Load => {
            (0..members.len()).filter(is_open).min_by_key(|&at| Reverse(members[at].headroom))
        }
        Router::Locality => prefer
            .iter()
            .filter_map(|node| places.owner(node))
            .find(is_open)
            .or_else(|| draw(&weights, rng)),
    }
}
