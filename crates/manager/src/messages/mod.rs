//! What each actor can be told. An actor holds the addresses of others by these types alone.

mod access;
mod cluster;
mod jobs;
mod planning;
mod providers;
mod read_model;
mod reports;

pub use access::Admission;
pub(crate) use access::{Credential, Maker, ToAccess};
pub(crate) use cluster::{Standing, ToControl, ToFleet, ToNode, ToScheduler};
pub use jobs::ToJob;
pub(crate) use jobs::{ToJobs, ToSession};
pub(crate) use planning::{ToPlanner, ToSchedules};
pub(crate) use providers::ToProviders;
pub(crate) use read_model::{Follower, NodeTotals, Queue, ToDirectory, ToForecast};
pub(crate) use reports::{Notification, Subject, ToMailer, ToNotifier, ToUsage};
