//! The real binary, with real processes. Each test has a home, and a cluster, of its own.

mod cases;
mod chaos;
mod cluster;
mod compatibility;
mod crashes;
mod failover;
mod federation;
mod frameworks;
mod fuzz;
mod input;
mod interactive;
mod jobs;
mod lab;
mod limits;
mod manual;
mod network;
mod output;
mod pipelines;
mod processes;
mod root;
mod sharing;
mod slurm;
mod support;
mod web;
mod yarn;
