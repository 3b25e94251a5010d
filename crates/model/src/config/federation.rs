//! `[members.NAME]` and `[federation]`: a router's clusters, and how work is spread over them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Name, invalid};

/// The weights that a member may have, besides 0.
const WEIGHTS: RangeInclusive<f64> = 0.001..=1e6;

/// How a router reaches one of its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemberConfig {
    /// From that cluster's `rota invite --router-for`. It is never shown.
    #[serde(skip_serializing)]
    pub ticket: String,
}

/// How a router spreads work over its members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FederationPolicy {
    pub router: Router,
    pub splitter: Splitter,
    /// Unset, every member has 1. Otherwise one that is left out has 0.
    pub weights: Option<Weights>,
    /// In place of `weights`, for choosing a job's home.
    pub routing_weights: Option<Weights>,
    /// How far free room counts against weight. Unset, it is 0 with `weights` and 1 without.
    pub headroom_alpha: Option<f64>,
    /// Asks for a member's nodes may go elsewhere once this many tasks wait there.
    pub reroute_above: Option<u64>,
}

/// Each member's weight, by its name.
pub type Weights = BTreeMap<Name, f64>;

/// How a job's home member is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Router {
    #[default]
    Weighted,
    Load,
    Locality,
}

/// How a framework's asks are divided among the members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Splitter {
    Home,
    #[default]
    LocalityMulticast,
}

impl FederationPolicy {
    /// An error comes with the key at fault.
    pub fn validate(
        &self,
        is_member: impl Fn(&Name) -> bool,
    ) -> Result<(), (&'static str, Invalid)> {
        for (key, weights) in
            [("weights", &self.weights), ("routing_weights", &self.routing_weights)]
        {
            let Some(weights) = weights else { continue };
            if let Some(name) = weights.keys().find(|name| !is_member(name)) {
                return Err((key, invalid!("there is no member {name:?}; add [members.{name}]")));
            }
            if !weights.values().all(|weight| *weight == 0.0 || WEIGHTS.contains(weight)) {
                return Err((key, invalid!("each must be 0, or from 0.001 to a million")));
            }
            if weights.values().all(|&weight| weight == 0.0) {
                return Err((key, invalid!("some member must have a weight above 0")));
            }
        }
        let mut routing = self.for_routing().into_iter().flat_map(Weights::values);
        if self.router == Router::Load && routing.any(|&weight| weight != 0.0 && weight != 1.0) {
            return Err((
                "router",
                invalid!("`load` takes only weights of 0 and 1; set routing_weights"),
            ));
        }
        if self.headroom_alpha.is_some_and(|alpha| !(0.0..=1.0).contains(&alpha)) {
            return Err(("headroom_alpha", invalid!("it must be from 0 to 1")));
        }
        if self.reroute_above == Some(0) {
            return Err(("reroute_above", invalid!("it is zero; leave it out instead")));
        }
        Ok(())
    }

    /// How far free room counts against weight.
    pub fn alpha(&self) -> f64 {
        self.headroom_alpha.unwrap_or(if self.weights.is_some() { 0.0 } else { 1.0 })
    }

    /// Whether an admin's weights say where whole jobs go, however busy the members are.
    pub fn has_fixed_homes(&self) -> bool {
        let is_weighted = self.for_routing().is_some() && self.router != Router::Load;
        is_weighted && (self.routing_weights.is_some() || self.alpha() == 0.0)
    }

    /// Whether an array's tasks go wherever there is room, and weights only rule members out.
    pub fn splits_by_room_alone(&self) -> bool {
        self.splitter != Splitter::Home && self.alpha() == 1.0
    }

    pub fn for_routing(&self) -> Option<&Weights> {
        self.routing_weights.as_ref().or(self.weights.as_ref())
    }
}
