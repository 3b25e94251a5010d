//! The way in for every batch job: a user's, a schedule's, or one that runs a `--notify` command.

mod deadline;
mod notification;
mod pipeline;
mod preview;
mod singleton;
mod submitter;

pub use deadline::reservation_nonce;
pub(crate) use pipeline::AdmittedPipeline;
pub(crate) use singleton::Singletons;
pub(crate) use submitter::Submitter;
