//! The life of one command and all that it starts: launched, perhaps stopped, reaped and reported.

mod ending;
mod launching;
mod retiming;
mod signals;
mod state;

pub(super) use state::Step;
