//! A batch job as it is submitted.

mod bounds;
mod change;
mod command;
mod conditions;
mod list;
mod mail;
mod sandbox;
mod spec;
mod submission;

pub use change::JobChange;
pub use command::{
    Command, Environment, Output, ProcessSettings, REMOVED_FOLDER, ResourceLimit, TerminalSize,
};
pub use conditions::{Conditions, Need, Parent};
pub use list::{Columns, List, ListFormat, ListSource};
pub use mail::{Mail, MailEvent, PipelineMail};
pub use sandbox::{Mount, Sandbox};
pub use spec::{JobSpec, PIPELINE_TAG, Priority, Warning};
pub use submission::{Submission, validate_snapshot};
