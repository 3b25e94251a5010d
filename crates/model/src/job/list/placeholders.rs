//! Finding `{name}` in an argument.

use crate::ByteString;

/// A part of an argument.
pub(super) enum Piece<'a> {
    Text(&'a [u8]),
    /// What stands between two braces. It is a placeholder if it names a column.
    Braced(&'a str),
}

/// Splits an argument. A shell's `${name}` is text, and `{{name}}` is the text `{name}`.
pub(super) fn pieces(mut word: &[u8]) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(open) = word.iter().position(|&byte| byte == b'{') {
        let (before, rest) = word.split_at(open);
        pieces.push(Piece::Text(before));
        let length = if let Some(name) = doubly_braced(rest) {
            pieces.push(Piece::Text(&rest[1..name.len() + 3]));
            name.len() + 4
        } else if let Some(name) = braced(rest).filter(|_| !before.ends_with(b"$")) {
            pieces.push(Piece::Braced(name));
            name.len() + 2
        } else {
            pieces.push(Piece::Text(b"{"));
            1
        };
        word = &rest[length..];
    }
    pieces.push(Piece::Text(word));
    pieces
}

/// All that stands between braces in these arguments.
pub(super) fn braced_in(words: &[ByteString]) -> Vec<&str> {
    let mut names = Vec::new();
    for piece in words.iter().flat_map(|word| pieces(word)) {
        if let Piece::Braced(name) = piece {
            names.push(name);
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}

/// Whether this was surely meant as a column's name, unlike `{print $1}`, `{1..3}` or `{a,b}`.
pub(super) fn is_a_word(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'))
}

fn braced(text: &[u8]) -> Option<&str> {
    let inner = text.strip_prefix(b"{")?;
    let end = inner.iter().position(|byte| matches!(byte, b'{' | b'}'))?;
    str::from_utf8(&inner[..end]).ok().filter(|name| inner[end] == b'}' && !name.is_empty())
}

fn doubly_braced(text: &[u8]) -> Option<&str> {
    let name = braced(text.strip_prefix(b"{")?)?;
    (is_a_word(name) && text.get(name.len() + 3) == Some(&b'}')).then_some(name)
}
