//! The agent: keeps one connection to the manager, and relays between it and the keeper.

mod joining;
mod life;
mod redial;
mod relaying;
mod state;

pub use life::run;
pub use redial::redial_pauses;
pub use state::Options;
