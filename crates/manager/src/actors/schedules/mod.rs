//! Schedules: pipelines that are submitted by the calendar, with each run booked ahead.

mod actor;
mod peers;
mod schedule;

pub(crate) use actor::ScheduleActor;
pub(crate) use peers::SchedulePeers;
