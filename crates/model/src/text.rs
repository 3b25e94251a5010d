//! Text files as people really save them.

use std::borrow::Cow;

/// Drops a byte order mark, turning UTF-16 into UTF-8, and ends every line with a line feed alone.
/// Other bytes are kept, so a list may name files that are not UTF-8.
pub fn normalise(bytes: &[u8]) -> Vec<u8> {
    let text: Cow<[u8]> = match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => bytes[mark..].into(),
        Some((encoding, _)) => encoding.decode(bytes).0.into_owned().into_bytes().into(),
        None => bytes.into(),
    };
    let has_line_feeds = text.contains(&b'\n');
    let mut clean = Vec::with_capacity(text.len());
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\r' if text.get(at + 1) == Some(&b'\n') => {}
            b'\r' if !has_line_feeds => clean.push(b'\n'),
            _ => clean.push(byte),
        }
    }
    clean
}

/// Only a script that was saved on Windows is changed, since another may carry binary data.
pub fn script(bytes: Vec<u8>) -> Vec<u8> {
    let first_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_foreign = first_line.contains(&b'\r') || !first_line.first().is_none_or(u8::is_ascii);
    if is_foreign { normalise(&bytes) } else { bytes }
}

/// As the kernel reads a `#!` line: a program, and the rest as one argument. Without one, `/bin/sh`.
pub fn interpreter(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let line = script.split(|&byte| byte == b'\n').next().and_then(|line| line.strip_prefix(b"#!"));
    line.unwrap_or(b"/bin/sh")
        .trim_ascii()
        .splitn(2, u8::is_ascii_whitespace)
        .map(<[u8]>::trim_ascii)
}

/// [`normalise`], for a file that must be text.
pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&normalise(bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ordinary_way_to_save_a_file_reads_the_same() {
        let utf16: Vec<_> =
            "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["é\nb\n", "é\r\nb\r\n", "\u{feff}é\r\nb\n", "é\rb\r"]
            .map(str::as_bytes)
            .into_iter()
            .chain([&utf16[..]])
        {
            assert_eq!(decode(saved), "é\nb\n");
        }
        assert_eq!(normalise(b"\xff\r!\n"), b"\xff\r!\n");
    }
}
