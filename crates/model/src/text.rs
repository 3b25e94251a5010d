//! Text files as people really save them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::limits;

/// Drops a byte order mark, turning UTF-16 into UTF-8, and ends every line with a line feed alone.
/// Other bytes are kept, so a list may name files that are not UTF-8.
pub fn normalise(bytes: &[u8]) -> Vec<u8> {
    let text = without_byte_order_mark(bytes);
    let has_line_feeds = text.contains(&b'\n');
    let mut clean = Vec::with_capacity(text.len());
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\r' if text.get(at + 1) == Some(&b'\n') => {}
            // A file from an old Mac ends its lines with a carriage return alone.
            b'\r' if !has_line_feeds => clean.push(b'\n'),
            _ => clean.push(byte),
        }
    }
    clean
}

fn without_byte_order_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(bytes) {
        None => bytes.into(),
        Some((encoding, mark_bytes)) if encoding == UTF_8 => bytes[mark_bytes..].into(),
        Some((utf16, _)) => {
            let (text, ..) = utf16.decode(bytes);
            text.into_owned().into_bytes().into()
        }
    }
}

/// [`normalise`], for a script that was saved on Windows. Any other script is left as it is, since
/// it may carry binary data.
pub fn script(bytes: Vec<u8>) -> Vec<u8> {
    let line = first_line(&bytes);
    let may_have_byte_order_mark = line.first().is_some_and(|byte| !byte.is_ascii());
    if may_have_byte_order_mark || line.contains(&b'\r') { normalise(&bytes) } else { bytes }
}

/// The words that run a script, as the kernel reads its `#!` line: a program, and the rest as one
/// argument. Without such a line, `/bin/sh`.
pub fn interpreter(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let command = first_line(script).strip_prefix(b"#!").unwrap_or(b"/bin/sh");
    command.trim_ascii().splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii)
}

/// Cuts the middle out of a message that is past its limit. Its cause is most often at its end.
#[doc(hidden)]
pub fn cut_message(message: String) -> String {
    if message.len() <= limits::MESSAGE_BYTES {
        return message;
    }
    let kept = limits::MESSAGE_BYTES / 2 - "…".len();
    let start = &message[..message.floor_char_boundary(kept)];
    let end = &message[message.ceil_char_boundary(message.len() - kept)..];
    format!("{start}…{end}")
}

fn first_line(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == b'\n').next().unwrap_or_default()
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
        assert_eq!(decode(&utf16), "é\nb\n");
        for saved in ["é\nb\n", "é\r\nb\r\n", "\u{feff}é\r\nb\n", "é\rb\r"] {
            assert_eq!(decode(saved.as_bytes()), "é\nb\n");
        }
        assert_eq!(normalise(b"\xff\r!\n"), b"\xff\r!\n");
    }
}
