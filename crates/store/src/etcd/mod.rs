//! The store for several managers, and the election of the one that may use it.

mod connection;
mod election;
mod keys;
mod messages;
mod room;
mod store;
mod term;

pub use connection::{Etcd, EtcdOptions};
pub use election::Election;
pub use store::EtcdStore;
pub use term::Term;
