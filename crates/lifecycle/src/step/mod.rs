//! The steps within one attempt's allocation, and the MPI worlds that ranks form.
//!
//! | File | Holds |
//! |---|---|
//! | `table.rs` | An attempt's steps: their numbers, their order, and what they hold |
//! | `placement.rs` | Which nodes and devices a step's ranks get |
//! | `state.rs` | One step, from its plan to its outcome |
//! | `world.rs` | What the MPI servers of several nodes have to agree on |

mod placement;
mod state;
mod table;
mod world;

pub(crate) use state::Watcher;
pub(crate) use table::{RoomRequest, Steps};
pub(crate) use world::{Abort, MpiWorld};
