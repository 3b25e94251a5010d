//! `scontrol`: shows and changes jobs, nodes and settings.

mod run;
mod show;

pub(crate) use run::run;
