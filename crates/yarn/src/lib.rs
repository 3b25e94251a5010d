//! Turns `fair-scheduler.xml` or `capacity-scheduler.xml` into Rota's configuration.
//!
//! Internal to Rota, with no stable API.

mod capacity;
mod fair;
mod import;
mod queues;
mod setting;
#[cfg(test)]
mod tests;

pub use import::{Imported, import};
