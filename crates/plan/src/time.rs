//! Arithmetic on times and lengths of time, all in milliseconds.

use std::time::Duration;

use rota_model::limits;

pub(crate) const DAY: i64 = 24 * 60 * 60 * 1000;
/// How far ahead a reservation may lie.
pub(crate) const FURTHEST: i64 = limits::RESERVATION_DAYS * DAY;
/// Longer than any window, and short enough that sums of such lengths do not overflow.
const LONGEST: u128 = 1 << 50;

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(LONGEST) as i64
}

/// Milliseconds as a duration. A negative length becomes zero.
pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

pub(crate) fn round_up(time: i64, step: i64) -> i64 {
    round_down(time + step - 1, step)
}

pub(crate) fn round_down(time: i64, step: i64) -> i64 {
    time.div_euclid(step) * step
}

pub(crate) fn least_common_multiple(first: u128, second: u128) -> u128 {
    first * (second / greatest_common_divisor(first, second))
}

fn greatest_common_divisor(first: u128, second: u128) -> u128 {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
