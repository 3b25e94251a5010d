//! What all the readers share: unpacking a file, and reading JSON values and times.

use std::io::Read;

use rota_model::{Invalid, invalid, text};
use serde::de::DeserializeOwned;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MOST_UNPACKED_BYTES: u64 = 2 << 30;

/// The text of a file, which may be gzipped.
pub(crate) fn unpack(file: &[u8]) -> Result<String, Invalid> {
    if !file.starts_with(&GZIP_MAGIC) {
        return Ok(text::decode(file));
    }
    let mut content = Vec::new();
    let mut unpacked = flate2::read::MultiGzDecoder::new(file).take(MOST_UNPACKED_BYTES);
    match unpacked.read_to_end(&mut content) {
        Ok(size) if size as u64 == MOST_UNPACKED_BYTES => {
            Err(invalid!("it unpacks to over 2 GiB; split it"))
        }
        Ok(_) => Ok(text::decode(&content)),
        Err(error) => Err(invalid!("it is a damaged gzip file: {error}")),
    }
}

/// JSON objects one after another, or an array of them.
pub(crate) fn json_values<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Invalid> {
    let values = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    };
    values.map_err(|error| invalid!("{error}"))
}

/// Seconds since 1970, or a date and time, as milliseconds since 1970.
///
/// A time with no zone is read as UTC, since only differences matter.
pub(super) fn instant_ms(text: &str) -> Option<i64> {
    let in_seconds = || jiff::Timestamp::from_second(text.parse().ok()?).ok();
    let with_zone = || text.parse::<jiff::Timestamp>().ok();
    let without_zone = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let instant = in_seconds().or_else(with_zone).or_else(without_zone)?;
    Some(instant.as_millisecond())
}
