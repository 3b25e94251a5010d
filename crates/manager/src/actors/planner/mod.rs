//! ReservationPlanActor, and the addresses through which it works.

mod actor;
mod peers;

pub(crate) use actor::ReservationPlanActor;
pub(crate) use peers::PlannerPeers;
