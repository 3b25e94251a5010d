//! This process's own arguments, user, variables, files and stdout.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use nix::unistd::{User, geteuid};
use rota_model::{Invalid, invalid};

pub(crate) const STDIN: &str = "/dev/stdin";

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

/// Reads a file of at most `limit` bytes. `/dev/stdin` is this process's own, whatever that is.
pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>, Invalid> {
    let one_too_many = limit as u64 + 1;
    let mut bytes = Vec::new();
    let outcome = if path == Path::new(STDIN) {
        io::stdin().take(one_too_many).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(one_too_many).read_to_end(&mut bytes))
    };
    outcome.map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    if bytes.len() > limit {
        return Err(invalid!("{} must be cut to at most {limit} bytes", path.display()));
    }
    Ok(bytes)
}

/// Opens a file to append to, in a folder that is made if need be.
pub(crate) fn open_output(path: &Path, truncate: bool) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let file = File::options().create(true).append(true).open(path)?;
    if truncate && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

/// Prints a line. Unlike `println!`, it does not panic if the reader has gone.
pub(crate) fn print(line: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
