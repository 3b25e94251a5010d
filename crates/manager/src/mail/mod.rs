//! Mail about jobs, which the manager hands to `mail_command`.

mod actor;
mod message;
mod sending;
mod watching;

pub(crate) use actor::{MailerActor, SentRecord};
