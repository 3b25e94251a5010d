//! The `rota` command: arguments, tables and wiring. It decides nothing.

mod admin;
mod bench;
mod cli;
mod daemons;
mod jobs;
mod manual;
mod offline;
mod output;
mod reservations;
mod schedules;
mod views;

use std::process::ExitCode;

use clap::Parser;
use rota_model::Invalid;
use rota_protocol::{Code, Failure};

fn main() -> ExitCode {
    // A panic in one actor must not leave the others running without it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let run = async {
        match rota_slurm::invoked() {
            Some(command) => rota_slurm::run(command).await,
            None => cli::Cli::parse().command.run().await,
        }
    };
    match actix_rt::System::new().block_on(run) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::from(141),
        Err(error) => {
            output::note(format_args!("{error:#}"));
            ExitCode::from(exit_code(&error))
        }
    }
}

fn exit_code(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<Failure>().map(|failure| failure.code) {
        Some(Code::Unreachable) => 3,
        Some(Code::Invalid) => 2,
        None if error.is::<Invalid>() => 2,
        _ => 1,
    }
}
