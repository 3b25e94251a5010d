//! The commands that need no cluster, and the one that feeds them its history.

mod analyze;
mod export;
mod simulate;

use std::path::{Path, PathBuf};

use rota_model::{Invalid, invalid, text};
use rota_sim::what_if;

use crate::output::{self, read_input};
pub(crate) use analyze::Analyze;
pub(crate) use export::export;
pub(crate) use simulate::Simulate;

const INPUT_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
pub(crate) struct WhatIf {
    question: Question,
    /// One JSON object (`-` is stdin); see docs/simulation.md
    file: PathBuf,
    /// The answer is always JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Question {
    /// Each pool's fair share
    Shares,
    /// Where a reservation would go
    Reservation,
    /// What would move or be dropped if capacity fell
    Replan,
    /// How many tasks could run at once
    Capacity,
    /// How a router would spread asks over its members
    Split,
}

impl WhatIf {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let answer = match self.question {
            Question::Shares => what_if::shares,
            Question::Reservation => what_if::reservation,
            Question::Replan => what_if::replan,
            Question::Capacity => what_if::capacity,
            Question::Split => what_if::split,
        };
        output::json(&read_with(&self.file, |file| answer(&text::decode(file)))?)
    }
}

/// Puts the file's name before any fault found in it.
pub(crate) fn read_with<T>(
    path: &Path,
    read: impl FnOnce(&[u8]) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    read(&read_input(path, INPUT_BYTES)?).map_err(|cause| invalid!("{}: {cause}", path.display()))
}
