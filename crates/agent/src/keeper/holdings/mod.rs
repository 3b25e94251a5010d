//! What each allocation holds on the node beside its processes, and what it uses.

mod budget;
mod cores;
mod ledger;
mod removal;
mod rounds;
mod scratch;
mod topology;
mod usage;

pub(super) use ledger::{Confinement, Holdings, cpu_set};
pub(super) use removal::Removal;
pub(super) use rounds::MemoryKill;
