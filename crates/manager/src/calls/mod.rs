//! The calls that a client can make, and who may make each.

mod access;
mod changes;
mod cluster;
mod command;
mod jobs;
mod live;
mod planning;
mod report;
mod rights;
mod routes;
mod running;
mod steps;
mod tasks;
mod usage;
mod why;

pub(crate) use routes::route;
