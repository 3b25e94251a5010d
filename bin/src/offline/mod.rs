//! The commands that need no cluster, and the one that feeds them its history.

mod analyze;
mod export;
mod simulate;
mod what_if;

pub(crate) use analyze::Analyze;
pub(crate) use export::export;
pub(crate) use simulate::Simulate;
pub(crate) use what_if::WhatIf;
