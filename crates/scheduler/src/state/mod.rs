//! The scheduler's tables. Each keeps its own sums and indexes, and none knows the scheduler.

pub(crate) mod accounts;
pub(crate) mod allotments;
pub(crate) mod ask_map;
pub(crate) mod ask_queue;
pub(crate) mod claims;
pub(crate) mod classes;
pub(crate) mod demand;
pub(crate) mod depth;
pub(crate) mod guarantees;
pub(crate) mod holds;
pub(crate) mod index;
pub(crate) mod ledger;
pub(crate) mod names;
pub(crate) mod nodes;
pub(crate) mod obstacle;
pub(crate) mod order_tree;
pub(crate) mod places;
pub(crate) mod pools;
pub(crate) mod session;
pub(crate) mod shapes;
pub(crate) mod waits;
