//! The codes that `rota` exits with. Scripts depend on them.

use std::process::ExitCode;

use nix::sys::signal::Signal;
use rota_model::Invalid;
use rota_protocol::{Code, Failure};

/// The work failed, or the request was refused.
const FAILED: u8 = 1;
/// Bad usage, or a bad file.
const INVALID: u8 = 2;
/// No manager was reached.
const UNREACHABLE: u8 = 3;
/// The code of `timeout(1)`.
const TIMED_OUT: u8 = 124;
/// A shell reports a process that a signal killed as this plus the signal's number.
const SIGNAL_BASE: u8 = 128;

pub(crate) fn for_error(error: &anyhow::Error) -> ExitCode {
    let code = match error.downcast_ref::<Failure>().map(|failure| failure.code) {
        Some(Code::Unreachable) => UNREACHABLE,
        Some(Code::Invalid) => INVALID,
        None if error.is::<Invalid>() => INVALID,
        _ => FAILED,
    };
    ExitCode::from(code)
}

pub(crate) fn for_signal(signal: Signal) -> ExitCode {
    ExitCode::from(SIGNAL_BASE + signal as u8)
}

pub(crate) fn timed_out() -> ExitCode {
    ExitCode::from(TIMED_OUT)
}

pub(crate) fn success_if(has_succeeded: bool) -> ExitCode {
    if has_succeeded { ExitCode::SUCCESS } else { ExitCode::from(FAILED) }
}
