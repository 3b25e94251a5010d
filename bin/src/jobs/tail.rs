//! Finding the last lines of a log without reading all of it.

use bytes::Bytes;
use rota_protocol::Failure;

/// The first step back from the end. Each further one is twice as long, up to what one read gives.
const FIRST_STEP: u64 = 16 << 10;
const LONGEST_STEP: u64 = 1 << 20;

/// The offset at which the last `lines` lines begin. `read` gives some bytes from an offset on, and
/// none at the end. The `size` is unknown while the log grows.
pub(super) async fn start_of_last_lines(
    lines: usize,
    size: Option<u64>,
    mut read: impl AsyncFnMut(u64) -> Result<Bytes, Failure>,
) -> Result<u64, Failure> {
    let size = match size {
        Some(size) => size,
        None => find_size(&mut read).await?,
    };
    if lines == 0 {
        return Ok(size);
    }
    // A line feed at the very end begins no line.
    let mut end = size.saturating_sub(1);
    let mut step = FIRST_STEP;
    let mut wanted = lines;
    while end > 0 {
        let start = end.saturating_sub(step);
        let chunk = read(start).await?;
        let span = &chunk[..chunk.len().min((end - start) as usize)];
        for (place, _) in span.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n') {
            wanted -= 1;
            if wanted == 0 {
                return Ok(start + place as u64 + 1);
            }
        }
        end = start;
        step = LONGEST_STEP.min(step * 2);
    }
    Ok(0)
}

/// Jumps ever further ahead until it is past the end, and then halves the gap.
async fn find_size(
    read: &mut impl AsyncFnMut(u64) -> Result<Bytes, Failure>,
) -> Result<u64, Failure> {
    let mut at_least = 0;
    let mut at_most = None;
    loop {
        let probe = match at_most {
            Some(at_most) if at_most <= at_least => return Ok(at_least),
            Some(at_most) => u64::midpoint(at_least, at_most),
            None => at_least * 2,
        };
        match read(probe).await?.len() as u64 {
            0 => at_most = Some(probe),
            // Only the end of a log gives less than a whole read.
            length if length < LONGEST_STEP => return Ok(probe + length),
            length => at_least = probe + length,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_counting_every_line() {
        let long: String = (0..400_000).map(|line| format!("line {line}\n")).collect();
        let whole_reads = "x".repeat(2 * LONGEST_STEP as usize - 1) + "\n";
        for text in ["", "\n", "a", "a\n\nb", "a\nb\n", &long, &whole_reads] {
            let log = Bytes::copy_from_slice(text.as_bytes());
            let read = async |offset: u64| {
                let start = log.len().min(offset as usize);
                Ok(log.slice(start..log.len().min(start + LONGEST_STEP as usize)))
            };
            for lines in [0, 1, 2, 3, 300_000] {
                let tail: usize = text.split_inclusive('\n').rev().take(lines).map(str::len).sum();
                for size in [None, Some(log.len() as u64)] {
                    let found =
                        actix_rt::System::new().block_on(start_of_last_lines(lines, size, read));
                    assert_eq!(found, Ok((text.len() - tail) as u64), "{lines} lines, {size:?}");
                }
            }
        }
    }
}
