//! The real actors on one thread, with a paused clock, a store in memory and scripted nodes.

mod allocations;
mod callers;
mod conditions;
mod faults;
mod faulty_disk;
mod fuzz;
mod harness;
mod jobs;
mod neighbours;
mod nodes;
mod notices;
mod pipelines;
mod reservations;
mod retries;
mod rights;
mod scripted_node;
mod sessions;
mod sharing;
mod usage;
