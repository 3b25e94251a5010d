//! A framework's side of a session.
//!
//! The framework holds a [`Session`], which hands its requests to a driver in the background. The
//! driver owns the connection and a ledger of what is open, and hands back [`Event`]s.

mod ask;
mod driver;
mod event;
mod handle;
mod ledger;
mod waiting;

pub use ask::Ask;
pub use event::{Event, Exit, Grant};
pub use handle::{Session, SessionOptions};
