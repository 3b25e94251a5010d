//! Finds text in output as a terminal shows it, so that a colour within a word does not hide it.

use std::ops::ControlFlow;

use super::emulator::Emulator;
use super::screen::Line;

/// How much of a line is kept on each side of a hit.
const SIDE_BYTES: usize = 120;

/// A line that has the text.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Hit {
    /// Where the line begins in the stream.
    pub(crate) offset: u64,
    pub(crate) before: String,
    pub(crate) found: String,
    pub(crate) after: String,
}

/// A search through one stream, which is given its bytes in order. Case does not matter.
pub(crate) struct Search {
    emulator: Emulator,
    finder: Finder,
}

struct Finder {
    /// In lower case.
    wanted: String,
    most_hits: usize,
    hits: Vec<Hit>,
    /// The end of the last line, if that was wrapped.
    carried: String,
}

impl Search {
    pub(crate) fn new(text: &str, offset: u64, most_hits: usize) -> Self {
        let finder =
            Finder { wanted: lower(text), most_hits, hits: Vec::new(), carried: String::new() };
        Self { emulator: Emulator::new(offset), finder }
    }

    /// The byte that it needs next.
    pub(crate) fn offset(&self) -> u64 {
        self.emulator.offset()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.finder.is_full()
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        _ = self.emulator.feed(bytes, |screen| {
            while !self.finder.is_full() {
                let Some(line) = screen.scroll_out() else { return ControlFlow::Continue(()) };
                self.finder.look_at(&line);
            }
            ControlFlow::Break(())
        });
    }

    /// Gives the hits, and where a search of the rest would begin. `has_all` says that the stream
    /// was fed to its end.
    pub(crate) fn finish(mut self, has_all: bool) -> (Vec<Hit>, Option<u64>) {
        let end = self.offset();
        let mut lines = self.emulator.screen.into_lines();
        // The last line may be cut short, so it is left for the next search if there are others.
        let unfinished = if has_all || lines.len() == 1 { None } else { lines.pop() };
        for line in &lines {
            if self.finder.is_full() {
                return (self.finder.hits, Some(line.offset));
            }
            self.finder.look_at(line);
        }
        let rest = unfinished.map_or(end, |line| line.offset);
        (self.finder.hits, (!has_all).then_some(rest))
    }
}

impl Finder {
    fn is_full(&self) -> bool {
        self.hits.len() >= self.most_hits
    }

    fn look_at(&mut self, line: &Line) {
        let text = std::mem::take(&mut self.carried) + &line.text();
        if let Some(start) = lower(&text).find(&self.wanted) {
            let end = start + self.wanted.len();
            let first = text.floor_char_boundary(start.saturating_sub(SIDE_BYTES));
            let last = text.floor_char_boundary(end + SIDE_BYTES);
            self.hits.push(Hit {
                offset: line.offset,
                before: text[first..start].to_owned(),
                found: text[start..end].to_owned(),
                after: text[end..last].to_owned(),
            });
        } else if line.is_wrapped {
            let first = text.floor_char_boundary(text.len().saturating_sub(self.wanted.len()));
            self.carried = text[first..].to_owned();
        }
    }
}

/// Lower case, but for the few letters whose length that would change. So places stay the same.
fn lower(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower_one = |letter: char| {
        let small = letter.to_lowercase().next().unwrap_or(letter);
        if small.len_utf8() == letter.len_utf8() { small } else { letter }
    };
    text.chars().map(lower_one).collect()
}
