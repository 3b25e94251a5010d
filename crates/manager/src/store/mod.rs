//! The store as the actors use it: one ordered stream of commits, and reads of typed records.

mod actor;
mod disk;
mod encoding;
mod jobs;
pub mod keys;
mod learned;
mod meta;
mod output;
mod storage;

pub use disk::Disk;
pub(crate) use encoding::decode;
pub use encoding::{changes_for, put};
pub(crate) use learned::LearnedRecord;
pub(crate) use meta::{Meta, begin_epoch};
pub(crate) use output::StoredOutput;
pub use storage::Storage;
