//! `rota what-if`.

use std::path::PathBuf;

use rota_model::text;
use rota_sim::what_if;

use crate::input::read_with;
use crate::output;

// The arguments of `rota what-if`.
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
