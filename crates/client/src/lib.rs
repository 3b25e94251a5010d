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
#[doc(hidden)]
pub mod home;
mod session;

pub use client::{Client, DEFAULT_PATIENCE};
pub use rota_model::ask::{AskId, Gang, Locality, RevokeReason, Shape};
pub use rota_model::config::PlanningAgent;
pub use rota_model::job::{
    Command, Environment, JobSpec, List, Output, Priority, Submission, Warning,
};
pub use rota_model::reservation::{
    ChangeKind, RefusalReason, ReservationChange, ReservationRequest, ReservationState,
    ReservationView, RunView, Stage, StageOrder,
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

/// A program and its arguments, to run in this process's folder and environment.
pub fn command<W: Into<std::ffi::OsString>>(words: impl IntoIterator<Item = W>) -> Command {
    // The daemons' secrets are no business of a task's.
    let variables =
        std::env::vars_os().filter(|(name, _)| name != "ROTA_JOIN" && name != "ROTA_ETCD_PASSWORD");
    Command {
        argv: words.into_iter().map(|word| word.into().into()).collect(),
        cwd: std::env::current_dir().unwrap_or_default().into(),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        ..Command::default()
    }
}
