//! Running a task's command in an image.
//!
//! The keeper starts `rota container` as the task's process. That looks at the image and the mounts
//! with the task's own rights and within its limits, and then becomes Apptainer or bubblewrap. So an
//! image that is slow to fetch, or on a dead mount, holds up its own task and nothing else.

mod apptainer;
mod bubblewrap;
mod entry;
mod plan;
mod runtimes;

pub use entry::Entry;
pub use runtimes::Runtimes;
pub(crate) use runtimes::is_runtime_process;
