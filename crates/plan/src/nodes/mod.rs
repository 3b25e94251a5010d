//! The second stage of admission: putting every container on a node's calendar.
//!
//! `cluster` is the planner's copy of the nodes and their calendars. `wants` says what each stage
//! needs of them, `packer` finds nodes for gangs at given times, and `placer` tries times, orders and
//! moves until a whole request has its layout. `obstacles` says why it has none.

pub(crate) mod cluster;
mod obstacles;
pub(crate) mod packer;
pub(crate) mod placer;
pub(crate) mod wants;
