//! `[reservations]`: who may book ahead, and how bookings are placed and kept.

use serde::{Deserialize, Serialize};

use crate::units::Span;
use crate::{Invalid, Name, invalid};

/// The settings of one plan: the cluster's, or a pool's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReservationsConfig {
    /// Who may reserve besides admins; `*` is everyone.
    pub users: Vec<Name>,
    /// What times are rounded to.
    pub step: Span,
    pub policy: SharingPolicy,
    pub agent: PlanningAgent,
    pub replanner: Replanner,
    /// How far ahead the replanner repairs the plan.
    pub enforcement_window: Span,
    /// The span over which `average_max_percent` holds.
    pub window: Span,
    pub instant_max_percent: u32,
    pub average_max_percent: u32,
}

impl Default for ReservationsConfig {
    fn default() -> Self {
        Self {
            users: Vec::new(),
            step: Span::secs(1),
            policy: SharingPolicy::CapacityOverTime,
            agent: PlanningAgent::Aligned,
            replanner: Replanner::Move,
            enforcement_window: Span::secs(60 * 60),
            window: Span::secs(24 * 60 * 60),
            instant_max_percent: 100,
            average_max_percent: 100,
        }
    }
}

/// Whether a plan limits each user's part of it, or only the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SharingPolicy {
    CapacityOverTime,
    NoOvercommit,
}

/// The algorithm that chooses a reservation's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PlanningAgent {
    Aligned,
    GreedyEarly,
    GreedyLate,
}

/// What becomes of a reservation that no longer fits once the cluster has shrunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Replanner {
    Move,
    Drop,
}

crate::enum_text::named_as_in_json!(PlanningAgent);

impl ReservationsConfig {
    /// Checks each setting. An error comes with the key at fault.
    pub(super) fn validate(&self) -> Result<(), (&'static str, Invalid)> {
        for (key, span) in [("step", self.step), ("window", self.window)] {
            if span.0.as_millis() == 0 {
                return Err((key, invalid!("it must be at least 1ms")));
            }
        }
        let longest = Span::secs(crate::limits::RESERVATION_DAYS as u64 * 24 * 60 * 60);
        for (key, span) in
            [("window", self.window), ("enforcement_window", self.enforcement_window)]
        {
            if span > longest {
                return Err((key, invalid!("it must be at most {longest}")));
            }
        }
        let percents = [
            ("instant_max_percent", self.instant_max_percent),
            ("average_max_percent", self.average_max_percent),
        ];
        for (key, percent) in percents {
            if percent > 100 {
                return Err((key, invalid!("it must be from 0 to 100")));
            }
        }
        Ok(())
    }
}
