//! The heap size in a Java command's options.

use rota_model::{Invalid, invalid};

const HEAP_OPTION: &str = "-Xmx";
const DEFAULT_HEAP_MIB: u64 = 512;
const MIB: u64 = 1 << 20;
/// The suffixes that Java knows, and the bytes that each stands for.
const UNITS: [(&str, u64); 5] =
    [("", 1), ("k", 1 << 10), ("m", MIB), ("g", 1 << 30), ("t", 1 << 40)];

/// The heap that `options` ask for. The last `-Xmx` wins, and a bare number is bytes.
pub fn java_heap_mib(options: &str) -> Result<u64, Invalid> {
    let mut heap_mib = DEFAULT_HEAP_MIB;
    for size in options.split_whitespace().filter_map(|word| word.strip_prefix(HEAP_OPTION)) {
        let Some(bytes) = bytes_in(size) else {
            return Err(invalid!("\"-Xmx{size}\" is no heap size; write it as -Xmx4g"));
        };
        heap_mib = bytes.div_ceil(MIB);
    }
    Ok(heap_mib)
}

fn bytes_in(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let suffix = &size[digits.len()..];
    let (_, unit_bytes) = UNITS.into_iter().find(|(unit, _)| suffix.eq_ignore_ascii_case(unit))?;
    let number: u64 = digits.parse().ok()?;
    if number == 0 || digits.starts_with('+') {
        return None;
    }
    number.checked_mul(unit_bytes)
}

/// `options` with this heap in place of their own.
pub fn with_java_heap(options: &str, heap_mib: u64) -> String {
    let heap = format!("{HEAP_OPTION}{heap_mib}m");
    let others = options.split_whitespace().filter(|word| !word.starts_with(HEAP_OPTION));
    others.chain([heap.as_str()]).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heap_sizes_are_read_as_java_reads_them() {
        let read = |options| java_heap_mib(options).ok();
        assert_eq!(
            ["", "-Xmx1073741824", "-Xmx2g -Xmx1T", "-Xmx1k"].map(read),
            [512, 1024, 1 << 20, 1].map(Some)
        );
        assert_eq!(["-Xmx2g -Xmxlots", "-Xmx1.5g", "-Xmx4gb", "-Xmx"].map(read), [None; 4]);
        assert_eq!(with_java_heap("-Xmx1g -server", 700), "-server -Xmx700m");
    }
}
