//! The manager: thin actors round the state machines of `rota-lifecycle`, and the calls they serve.
//!
//! [`start`] loads the store and starts the actors on the current thread. They are given their
//! clock, store and connections, so the tests run them with a paused clock and scripted agents.
//!
//! Each layer imports only from those before it:
//!
//! 1. `clock`, `settings`, `request`, `metrics`, `tags` and `store`: what any actor may use.
//! 2. `messages`: what each actor can be told. An actor knows another only by these.
//! 3. `publisher`, `links`, `backend::interface` and `submission`: steps that several actors share.
//! 4. `actors`, `read_model` and `usage`.
//! 5. `manager` and `calls`: the handle by which the rest of the process makes calls.
//! 6. `mail`, `server`, `standby`, `election`, `idle`, `repair` and `startup`.
//!
//! Internal to Rota, with no stable API.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/architecture.md")]
struct Architecture;

mod actors;
pub mod backend;
mod calls;
mod clock;
mod config_file;
pub mod election;
pub mod idle;
mod links;
mod mail;
mod manager;
pub mod messages;
mod metrics;
mod pacing;
mod publisher;
mod queue_limit;
mod read_model;
pub mod repair;
pub mod request;
pub mod server;
mod settings;
mod standby;
mod startup;
pub mod store;
mod submission;
mod tags;
#[cfg(test)]
mod tests;
mod usage;

pub use clock::Clock;
pub use links::{AgentLink, FrameworkLink, Frameworks};
pub use manager::{Manager, Serve};
pub use publisher::Publisher;
pub use settings::Settings;
pub use startup::{Setup, Threads, start, start_with};
pub use store::Disk;
pub use submission::reservation_nonce;
