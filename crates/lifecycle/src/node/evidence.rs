//! What is known against a node.

use rota_model::{JobId, Moment, Name};

use crate::drain_limit::Service;
use crate::records::Evidence;

/// Who says that a node is faulty. Each counts once, so no ordinary user can drain a node alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reporter {
    User(Name),
    /// An admin could drain the node outright, so each of their sessions counts.
    AdminSession(JobId),
}

/// What is known against a node.
#[derive(Default)]
pub(super) struct Faults {
    /// Whether its latest health check passed, if it has one.
    pub(super) is_healthy: Option<bool>,
    /// Launches in a row that have failed here.
    pub(super) failed_launches: u32,
    /// Who has reported a fault, and when.
    pub(super) reports: Vec<(Reporter, Moment)>,
    pub(super) wanted_drain: Option<Box<WantedDrain>>,
    /// It has asked whether it may be drained, and has no answer yet.
    pub(super) is_asking: bool,
    /// What the limit on automatic drains was last told.
    pub(super) service: Service,
}

/// A drain that the evidence calls for, and that the limit has not allowed yet.
pub(super) struct WantedDrain {
    pub(super) evidence: Evidence,
    pub(super) reason: String,
    pub(super) was_refused: bool,
}

impl Faults {
    /// An admin has looked at the node, so all that was held against it is dropped.
    pub(super) fn clear(&mut self) {
        self.failed_launches = 0;
        self.reports.clear();
        self.wanted_drain = None;
    }

    /// The reason for a drain that is about to be allowed or refused. The node takes no work meanwhile.
    pub(super) fn undecided(&self) -> Option<&str> {
        let wanted = self.wanted_drain.as_ref().filter(|wanted| !wanted.was_refused)?;
        Some(&wanted.reason)
    }

    /// Why a node that is still up would be drained, but for the limit.
    pub(super) fn warning(&self) -> Option<String> {
        let wanted = self.wanted_drain.as_ref().filter(|wanted| wanted.was_refused)?;
        Some(format!("not drained, since nodes.max_auto_drained is reached: {}", wanted.reason))
    }

    /// Says whether there was such a drain to withdraw.
    pub(super) fn withdraw(&mut self, evidence: Evidence) -> bool {
        self.wanted_drain.take_if(|wanted| wanted.evidence == evidence).is_some()
    }
}
