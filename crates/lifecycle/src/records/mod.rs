//! What is stored. Records name their fields, so a field that has a default may be added.

mod job;
mod node;
mod past;
mod progress;
mod step;
mod task;
mod write;

pub use job::JobRecord;
pub use node::{Evidence, NodeRecord, StayRecord};
pub use past::Past;
pub use progress::Progress;
pub use step::{StepRecord, StepTally};
pub use task::{Origin, TaskRecord, TaskStatus};
pub use write::Write;
