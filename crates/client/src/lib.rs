//! Submit jobs to a Rota cluster, or run a framework on it.
//!
//! ```no_run
//! # async fn demo() -> Result<(), rota_client::Error> {
//! use rota_client::{Client, Submission, command};
//!
//! let mut client = Client::from_env()?;
//! let job = Submission { command: command(["echo", "hello"]), ..Submission::default() };
//! let id = client.submit(job).await?;
//! println!("{}", client.wait(id).await?.state);
//! # Ok(()) }
//! ```
//!
//! Structs gain fields from release to release, so build them with `..Default::default()`.

#[doc(hidden)]
pub mod attach;
mod client;
mod command;
mod connection;
#[doc(hidden)]
pub mod home;
#[doc(hidden)]
pub mod host;
mod in_task;
#[doc(hidden)]
pub mod mounts;
mod session;

pub use client::Client;
pub use command::command;
pub use connection::DEFAULT_PATIENCE;
pub use rota_model::ask::{AskId, Gang, Locality, RevokeReason, Shape};
pub use rota_model::config::PlanningAgent;
pub use rota_model::job::{
    Command, Environment, JobSpec, List, Output, Priority, Submission, Warning,
};
pub use rota_model::reservation::{
    ChangeKind, Constraints, IdOrName, Purpose, RefusalReason, ReservationChange,
    ReservationRequest, ReservationState, ReservationView, RunView, Stage, StageOrder,
};
pub use rota_model::units::Milli;
pub use rota_model::view::{
    Explanation, JobKind, JobView, NodeState, NodeView, NotificationView, Reason, ResourcesView,
    State, TaskCounts, TaskView,
};
pub use rota_model::{
    Amount, ByteString, JobId, Name, ReservationId, Resources, TaskSet, Timestamp,
};
pub use rota_protocol::{Code, Failure as Error};
pub use session::{Ask, Event, Exit, Grant, Session, SessionOptions};
