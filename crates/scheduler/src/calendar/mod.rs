//! What each node, and each ceiling of a pool, owes to reservations over time.
//!
//! The planner places reservations on one copy of the [`Calendars`], and the scheduler respects
//! another. Both test a fit with [`Room`] and [`Need`], as placement does. Times are milliseconds on
//! the wall clock.

mod calendars;
mod rooms;
mod steps;
mod subject;
mod survey;

pub use calendars::{CalendarId, Calendars, MARGIN, Query};
pub use steps::{NO_STEPS, Steps};
pub use subject::{Ceiling, Subject, ceilings_of, labels_in_pool};
pub use survey::{Held, Lost, NodeOffer, Survey, SurveyRequest};

pub use crate::gangs::{gang_fits, ranks_on_node};
pub use crate::keys::CounterId;
pub use crate::labels::has_labels;
pub use crate::room::{Need, Room};
