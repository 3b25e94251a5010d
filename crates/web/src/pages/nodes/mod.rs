//! The pages about nodes.

pub(super) mod actions;
mod heat;
pub(super) mod list;
mod measured;
pub(super) mod node;
