//! The life of one command and all that it starts: launched, perhaps stopped, reaped and reported.

mod ending;
mod launching;
mod signals;
mod state;

pub(super) use state::Step;
