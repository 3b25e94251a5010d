//! What the planner learns from the scheduler before it decides.

use std::ops::Range;

use rota_model::node::NodeSpec;
use rota_model::{Amount, ReservationId, Resources};

use super::subject::Subject;

/// What a [`Survey`] should include.
#[derive(Clone, Copy, Debug, Default)]
pub struct SurveyRequest {
    /// The revision of the nodes that the planner has. They are sent again only if they differ.
    pub known_revision: Option<u64>,
    /// Include the running work even if the nodes are the same and nothing was lost.
    pub wants_held: bool,
}

/// The cluster as it is now.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Changes whenever a node enters or leaves service, or changes what it offers.
    pub revision: u64,
    /// Every node, unless the planner has this revision.
    pub nodes: Option<Vec<NodeOffer>>,
    /// The running work that no allotment covers, if that was asked for or anything has changed.
    pub held: Option<Vec<Held>>,
    /// What was lost since the last survey.
    pub lost: Vec<Lost>,
    /// How many grants the scheduler has ever made.
    pub grants_made: u64,
}

/// One node, and all that it offers.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeOffer {
    pub spec: NodeSpec,
    /// With the slots of the configuration, and within the operator's limits.
    pub total: Resources,
    /// Reservations may count on it.
    pub is_in_service: bool,
    /// When it leaves the cluster, which is `i64::MAX` for most.
    pub ends: i64,
}

/// A grant that a deadline rested on, and that was lost with its node.
#[derive(Clone, Copy, Debug)]
pub struct Lost {
    pub reservation: ReservationId,
    pub group: u32,
    /// When the allotment that it ran in ends, if it ran in one.
    pub covered_until: Option<i64>,
}

/// Room that running work will hold for some time, whatever the scheduler does.
#[derive(Clone, Debug)]
pub struct Held {
    pub subject: Subject,
    pub span: Range<i64>,
    pub resources: Resources,
    /// On a node, the thousandths of each GPU device.
    pub devices: Vec<i32>,
    /// The work cannot be preempted. Otherwise `span` ends when it would be gone if it were.
    pub is_pinned: bool,
}

impl Held {
    pub(crate) fn under(
        ceiling: Subject,
        amount: Amount,
        span: Range<i64>,
        is_pinned: bool,
    ) -> Self {
        Self { subject: ceiling, span, resources: amount.into(), devices: Vec::new(), is_pinned }
    }
}
