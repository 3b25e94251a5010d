//! The actors. Each owns some state, is given the addresses that it uses, and decides as little as
//! it can: the rules are in the pure crates.

mod access;
mod control;
mod driver;
mod fleet;
mod following;
mod job_session;
mod jobs;
mod list_reader;
mod node;
mod notifier;
mod planner;
mod providers;
mod scheduler;
mod schedules;
mod session;

pub(crate) use access::{AccessActor, OWNER_SECRET, STANDBY_SECRET};
pub(crate) use control::{ControlActor, ControlPeers};
pub(crate) use fleet::FleetActor;
pub(crate) use jobs::JobsActor;
pub(crate) use node::NodePeers;
pub(crate) use notifier::NotifierActor;
pub(crate) use planner::{PlannerPeers, ReservationPlanActor};
pub(crate) use providers::{ProviderActor, ProviderPeers};
pub(crate) use scheduler::SchedulerActor;
pub(crate) use schedules::{ScheduleActor, SchedulePeers};
pub(crate) use session::SessionPeers;
