//! Sockets. A broken, slow or hostile connection ends only itself.

mod accepting;
mod connections;
mod conversation;
mod handshakes;
mod listeners;
mod tasks;

pub(crate) use accepting::{GREETING_TIME, accept_local, check_local_purpose, or_pause};
pub(crate) use connections::ConnectionCounts;
pub(crate) use handshakes::MOST_HANDSHAKES;
pub use listeners::{serve_tls, serve_unix};
