//! Which processes belong to which step, what holds them to their limits, and what they use.
//!
//! There are two forms. `subreapers.rs` needs nothing of the node. `cgroups.rs` follows steps in the
//! same way, and also puts each allocation into a cgroup, where the kernel enforces and counts.

mod cgroup;
mod cgroups;
mod choice;
mod device_filter;
mod interface;
mod memory;
mod roster;
mod subreapers;

pub(super) use choice::take_over;
pub(super) use interface::{
    Adoption, Containment, Entrance, Limits, Mark, Question, Reading, StepReading, Totals,
};
