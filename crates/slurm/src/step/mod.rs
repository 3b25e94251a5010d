//! A step: the ranks that one `srun` starts within a running task's allocation.
//!
//! The manager numbers and places it. This process says what each rank runs, and relays their
//! input, output and signals.

mod programs;
mod ranks;
mod request;
mod running;
mod streams;
mod task;

pub(crate) use request::{WHOLE_JOB_VARIABLE, is_launcher};
pub(crate) use running::run;
pub(crate) use task::Task;
