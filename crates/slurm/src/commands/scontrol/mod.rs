//! `scontrol`: shows and changes jobs, nodes and settings.

mod run;
mod show;
mod update;

pub(crate) use run::run;
