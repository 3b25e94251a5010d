//! Plain data that every other crate shares. Nothing here does I/O or reads a clock.
//!
//! Internal to Rota: only what `rota-client` re-exports is stable.

pub mod ask;
mod byte_string;
pub mod config;
pub mod efficiency;
mod enum_text;
mod error;
pub mod glob;
mod ids;
pub mod job;
pub mod layout;
pub mod limits;
pub mod live;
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
pub mod view;

pub use byte_string::ByteString;
pub use error::Invalid;
pub use ids::{Epoch, GrantId, JobId, Name, ProcessId, ReservationId, ScheduleId, TaskIndex};
pub use resources::{Amount, Resources};
pub use task_set::TaskSet;
pub use time::{Moment, Timestamp};
pub use timeline::{Run, Timeline};
