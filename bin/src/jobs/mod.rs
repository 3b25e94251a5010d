//! Submitting jobs, following them, and acting on them.

mod arguments;
mod control;
mod exec;
mod follow;
mod forward;
mod logs;
mod preview;
mod printer;
mod progress;
mod run;
mod submit;
mod summary;
mod tail;
mod tasks;
mod terminal;
mod update;
mod wait;

pub(crate) use control::{Picker, Signal, Targets};
pub(crate) use exec::Exec;
pub(crate) use forward::Forward;
pub(crate) use logs::Logs;
pub(crate) use run::Run;
pub(crate) use submit::Submit;
pub(crate) use summary::describe_causes;
pub(crate) use tasks::TaskPages;
pub(crate) use update::{Retry, Update};
pub(crate) use wait::Wait;
