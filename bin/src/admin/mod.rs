//! The commands that change who and what is in the cluster.

mod access;
mod nodes;
mod settings;

pub(crate) use access::{Credentials, Invite, Login, Token, web_link};
pub(crate) use nodes::Node;
pub(crate) use settings::{Config, SafeMode};
