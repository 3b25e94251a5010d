//! A batch job as it is submitted.

mod bounds;
mod command;
mod conditions;
mod mail;
mod sandbox;
mod spec;
mod submission;

pub use command::{
    Command, Environment, Output, ProcessSettings, REMOVED_FOLDER, ResourceLimit, TerminalSize,
};
pub use conditions::{Conditions, Need, Parent};
pub use mail::{Mail, MailEvent, PipelineMail};
pub use sandbox::{Mount, Sandbox};
pub use spec::{JobSpec, Priority, Warning};
pub use submission::{List, Submission, validate_snapshot};
