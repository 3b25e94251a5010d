//! What the scheduler hands back to its driver.

use rota_model::ask::{AskId, Locality, RevokeReason};

use crate::keys::{GrantKey, NodeKey, SessionKey};
use crate::room::GpuSet;

/// What a pass decided, for the driver to carry out.
#[derive(Debug, Default)]
pub struct Decisions {
    /// The grants of one gang come together, in the order of their ranks.
    pub grants: Vec<Grant>,
    pub revocations: Vec<Revocation>,
}

/// Room on one node, given to a session until the session releases it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: GrantKey,
    pub session: SessionKey,
    /// The ask that this answers: a framework's own id, or for a batch job one that counts from 0.
    pub ask: AskId,
    pub node: NodeKey,
    pub gpus: GpuSet,
    /// How near the node is to the places that the ask preferred.
    pub locality: Locality,
}

/// Word that a session must give up a grant.
///
/// After `Preempted` the grant stands until it is released. After `NodeLost` it is already gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revocation {
    pub session: SessionKey,
    pub ask: AskId,
    pub reason: RevokeReason,
}
