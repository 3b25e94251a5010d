//! Taking room back: for a reservation at once, and for a starved user after `preempt_after`.
//!
//! Each victim is chosen for one particular unit on one particular node, which is a *claim*. That
//! node is closed to everyone else until the unit is granted, so the room goes to the one it was
//! freed for.
//!
//! `triggers` decides who may preempt, `victims` whom they preempt, against the `projection` of
//! the cluster, and `claims` grants the room once it is free.

mod claims;
mod projection;
pub(crate) mod triggers;
mod victims;
