//! The pages about reservations and maintenance.

pub(super) mod booking;
mod form;
pub(super) mod list;
pub(super) mod maintenance;
mod offer;
pub(super) mod reservation;
mod shared;
pub(super) mod timeline;
