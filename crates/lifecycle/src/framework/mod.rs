//! The life of a framework's session.
//!
//! Asks and grants pass straight through it, between the client and the scheduler. It keeps only
//! the grants that run something, each as an allocation.

mod grants;
mod machine;
mod state;

pub use state::Framework;
