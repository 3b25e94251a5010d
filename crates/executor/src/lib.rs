//! A framework that runs calls on workers. It is the engine of Python's `rota.Executor`.
//!
//! The client holds an [`Executor`], which asks its session for a grant for each worker that it
//! needs, and launches the worker there. Each worker opens a [`Link`] straight back to the client, so
//! the manager sees no call. A function, its arguments and its result are only bytes here.
//!
//! Internal to Rota, with no stable API.

mod call;
mod channel;
mod driver;
mod executor;
mod link;
mod listener;
mod log_end;
mod messages;
mod pool;
mod shared;
mod supervision;

pub use call::{CallId, Event, Function};
pub use executor::{Executor, Options};
pub use link::{Link, Order};
pub use listener::Addresses;
pub use pool::Limits;
