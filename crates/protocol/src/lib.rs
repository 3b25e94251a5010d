//! What Rota's processes say to each other, and how they connect.
//!
//! Frames are bincode, which is positional: a variant may be appended to an enum, and nothing else
//! may change. Whatever will keep growing travels inside a frame as a [`Document`].
//!
//! Internal to Rota, with no stable API.

pub mod agent;
pub mod allocation;
pub mod calls;
mod document;
#[cfg(feature = "connections")]
pub mod endpoint;
mod failure;
#[cfg(feature = "connections")]
mod frame;
#[cfg(test)]
mod golden;
pub mod handshake;
mod pages;
mod secret;
pub mod session;
pub mod step;
mod ticket;
#[cfg(feature = "connections")]
pub mod tls;

pub use document::Document;
pub use failure::{Code, Failure, not_running};
#[cfg(feature = "connections")]
pub use frame::{Reader, Stream, Wire, Writer};
pub use pages::{PAGE_ROWS, Pages};
pub use secret::Secret;
pub use ticket::{Fingerprint, Login, Ticket};
