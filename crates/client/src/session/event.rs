//! What a session tells its framework.

use rota_model::Name;
use rota_model::ask::{AskId, Locality, RevokeReason};
use rota_model::view::Reason;

use crate::Error;

/// Something that has happened to a session's asks, grants or commands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// An ask has been answered.
    Granted(Grant),
    /// The grant is gone, with whatever ran on it. To have another, ask again.
    Revoked(AskId, RevokeReason),
    /// A command has ended. Its grant stands until it is released.
    Exited(Exit),
    /// These asks were not taken. The session goes on.
    Rejected(Vec<AskId>, Error),
}

/// Resources on one node, which are the session's until they are released or revoked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    /// The ask that it answers, whose id it keeps.
    pub ask: AskId,
    pub node: Name,
    pub locality: Locality,
}

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// The grant that it ran on.
    pub ask: AskId,
    /// Which of the grant's commands it was, from 0.
    pub step: u32,
    pub node: Name,
    /// 128+N for signal N. `None` if it never ran.
    pub code: Option<i32>,
    /// Why it failed, or `None` if it succeeded.
    pub failure: Option<Reason>,
    pub message: Option<String>,
}
