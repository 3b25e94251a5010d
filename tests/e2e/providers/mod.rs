//! Nodes that come and go, and the providers that start them.

mod command;
mod kubernetes;
mod leaving;
mod slurm;
mod support;
