//! The calls that a client can make, and who may make each.

mod access;
mod changes;
mod cluster;
mod command;
mod federation;
mod graph;
mod jobs;
mod live;
mod report;
mod reservations;
mod rights;
mod routes;
mod running;
mod schedules;
mod steps;
mod tasks;
mod usage;
mod why;

pub(crate) use routes::route;
