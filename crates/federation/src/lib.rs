//! Which of a federation's clusters gets what. A *router* picks a job's home, and a *splitter*
//! spreads its asks. Members are known by their index in a list that is sorted by name.
//!
//! Internal to Rota, with no stable API.

mod apportion;
mod member;
mod ranges;
mod route;
mod split;
#[cfg(test)]
mod tests;
mod weights;

pub use apportion::apportion;
pub use member::{Member, Places};
pub use ranges::Tally;
pub use route::route;
pub use split::{Ask, Refusal, Split};
