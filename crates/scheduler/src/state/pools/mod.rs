//! The tree of pools, their users' accounts, and the order among them.

mod ordering;
mod pool;
mod table;
mod usage;

pub(crate) use pool::Pool;
pub(crate) use table::Pools;
pub(crate) use usage::{CeilingOwner, PassedCeiling};
