//! A framework's connection to a router. It has a session at each member, with the same ask ids.
//!
//! The router keeps nothing that the framework would not say again. So when a member comes or goes
//! it hangs up, and the framework's next connection is split afresh.

mod member_session;
mod metering;
mod relay;
mod splitter;

pub(crate) use relay::{FrameworkPeers, serve};
