//! The one record of who has been granted what.

use std::collections::BTreeSet;

use rota_model::Moment;
use rota_model::ask::AskId;
use slotmap::SlotMap;

use crate::keys::{DemandKey, GrantKey, NodeKey};
use crate::room::GpuSet;

/// Every grant that has not been released.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) entries: SlotMap<GrantKey, LedgerEntry>,
    /// The grants that have a time limit, by when it and any extra grace period have run out. A
    /// framework's grants have no extra grace.
    pub(crate) ending: BTreeSet<(Moment, GrantKey)>,
}

/// One grant. Its size, its limit and its session are those of its demand.
pub(crate) struct LedgerEntry {
    pub(crate) demand: DemandKey,
    pub(crate) ask: AskId,
    pub(crate) node: NodeKey,
    pub(crate) gpus: GpuSet,
    /// When it was granted.
    pub(crate) since: Moment,
    /// It was preempted, and has not been released yet.
    pub(crate) is_revoked: bool,
}

impl std::ops::Index<GrantKey> for Ledger {
    type Output = LedgerEntry;

    #[inline]
    fn index(&self, grant: GrantKey) -> &LedgerEntry {
        &self.entries[grant]
    }
}
