//! The `rota` command: arguments, tables and wiring. It decides nothing.

mod admin;
mod bench;
mod cli;
mod completion;
mod daemons;
mod example;
mod exit;
mod input;
mod jobs;
mod manual;
mod offline;
mod output;
mod reservations;
mod schedules;
mod views;

use std::process::ExitCode;

use clap::Parser;
use nix::sys::signal::Signal;

fn main() -> ExitCode {
    // A panic in one actor must not leave the others running without it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    match actix_rt::System::new().block_on(run()) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => exit::for_signal(Signal::SIGPIPE),
        Err(error) => {
            output::note(format_args!("{error:#}"));
            exit::for_error(&error)
        }
    }
}

async fn run() -> anyhow::Result<ExitCode> {
    match rota_slurm::invoked() {
        Some(command) => rota_slurm::run(command).await,
        None => cli::Cli::parse().command.run().await,
    }
}
