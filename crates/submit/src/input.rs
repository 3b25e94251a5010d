//! Reading the values and the files that options name.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use rota_model::{Invalid, Name, Timestamp, invalid};

/// Parses `NAME=VALUE`.
pub fn key_and_value<T: FromStr<Err: Display>>(text: &str) -> Result<(Name, T), Invalid> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or_else(|| invalid!("write it as NAME=VALUE"))?;
    let parsed = value.parse().map_err(|error| invalid!("{value:?}: {error}"))?;
    Ok((key.into(), parsed))
}

/// Parses a time such as `06:00` or `+2h`, by this machine's clock and zone.
pub fn parse_time(text: &str) -> Result<Timestamp, Invalid> {
    let now = jiff::Timestamp::now().into();
    rota_model::units::parse_time(text, now, &jiff::tz::TimeZone::system())
}

/// Reads a file that a user named, or stdin for `-`. It stops reading once it is past the limit.
pub fn read_input(path: &Path, limit_bytes: usize) -> Result<Vec<u8>, Invalid> {
    let content = read_at_most(path, limit_bytes as u64 + 1)
        .map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    if content.len() > limit_bytes {
        let limit_mib = limit_bytes >> 20;
        return Err(invalid!("{} is past the limit of {limit_mib} MiB; split it", path.display()));
    }
    Ok(content)
}

fn read_at_most(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if path == "-" {
        io::stdin().take(bytes).read_to_end(&mut content)?;
    } else {
        File::open(path)?.take(bytes).read_to_end(&mut content)?;
    }
    Ok(content)
}
