//! Plain data that every other crate shares. Nothing here does I/O or reads a clock.
//!
//! Internal to Rota: only what `rota-client` re-exports is stable.

mod allowance;
pub mod ask;
mod byte_string;
pub mod config;
pub mod efficiency;
mod enum_text;
mod error;
pub mod glob;
pub mod graph;
mod ids;
pub mod job;
pub mod layout;
pub mod limits;
pub mod live;
mod mpi;
pub mod node;
pub mod pipeline;
pub mod provider;
pub mod report;
pub mod reservation;
mod resources;
pub mod schedule;
mod schema;
pub mod step;
mod task_set;
pub mod text;
mod time;
mod timeline;
pub mod units;
pub mod usage;
pub mod view;

pub use allowance::Allowance;
pub use byte_string::ByteString;
pub use error::Invalid;
pub use ids::{Epoch, GrantId, JobId, Name, ProcessId, ReservationId, ScheduleId, TaskIndex};
pub use resources::{Amount, Resources};
pub use task_set::TaskSet;
pub use time::{Moment, Timestamp};
pub use timeline::{Run, Timeline};
