//! The real actors on one thread, with a paused clock, a store in memory and scripted nodes.

mod faults;
mod fuzz;
mod harness;
mod jobs;
mod nodes;
mod pipelines;
mod reservations;
mod scripted_node;
mod sessions;
