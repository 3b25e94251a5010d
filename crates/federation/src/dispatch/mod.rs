//! Which member gets each job's tasks, and when.
//!
//! A job's tasks go out in parts, as soon as the router's limits allow, and queue at their members
//! like any other job. The dispatcher asks the members how much room they have for what waits.
//! Where one has room and tasks wait at another, it has those taken back and sent there.

mod class;
mod dispatcher;
mod handing_out;
mod limits;
mod messages;
mod moving;
mod rooms;
mod state;
mod surveying;

pub use messages::{Booking, Effect, Order, Standing, Surroundings};
pub use state::Dispatcher;
