//! Every decision of a router, with no I/O, clock or threads.
//!
//! A *router* picks a job's home, and a *splitter* spreads its asks. [`dispatch::Dispatcher`] applies
//! both to all the jobs together, and a [`job::RoutedJob`] keeps track of the tasks of one. Members
//! are known by their index in a list.
//!
//! Internal to Rota, with no stable API.

mod apportion;
pub mod dispatch;
pub mod job;
mod member;
pub mod names;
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
