//! `rota what-if`: one question as JSON, answered by the code that a live cluster uses.

mod capacity;
mod json;
mod plan;
mod shares;
mod split;

pub use capacity::capacity;
pub use plan::{replan, reservation};
pub use shares::shares;
pub use split::split;
