//! This process's own arguments, user, variables and stdout.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use nix::unistd::{User, geteuid};

pub(crate) fn own_arguments() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(1)
}

/// The user's name, or their number if they have none.
pub(crate) fn own_user() -> String {
    let uid = geteuid();
    match User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        _ => uid.to_string(),
    }
}

/// A variable's value, which is empty if it is unset.
pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// Prints a line. Unlike `println!`, it does not panic if the reader has gone.
pub(crate) fn print(line: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
