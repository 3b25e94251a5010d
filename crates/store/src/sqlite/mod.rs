//! The default store: one SQLite file, written by one process.

mod check;
mod database;
mod fault;
mod files;
mod log;
mod pages;
mod receipt;
mod repair;
mod store;

pub use receipt::COUNTERS;
pub use repair::{Repair, Salvage};
pub use store::SqliteStore;
