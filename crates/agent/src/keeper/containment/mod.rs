//! Which processes belong to which step, and how much memory they use.

mod interface;
mod memory;
mod roster;
mod subreapers;

pub(super) use interface::{Adoption, Containment, Mark};
pub(super) use subreapers::Subreapers;
