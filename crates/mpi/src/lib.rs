//! The server by which the ranks of an MPI program on one node learn of each other and of the rest.
//!
//! Each rank is given one port, and variables for every protocol. Its first bytes show which it
//! speaks: PMI-1 or PMI-2, which are served here, or PMIx, which is passed on to OpenPMIx.
//!
//! Internal to Rota, with no stable API.

mod peers;
mod pmi;
mod pmix;
mod server;
mod variables;
mod world;

pub use peers::Peers;
pub use server::serve;
pub use variables::{Address, variables};
