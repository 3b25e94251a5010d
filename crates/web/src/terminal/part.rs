//! Output of any size is shown a part at a time.
//!
//! A part is the lines that the terminal began between two offsets. The bytes round it are played
//! too, so a colour or a progress bar carries over from one part to the next.

use std::ops::ControlFlow;

use super::emulator::Emulator;
use super::screen::{Line, Screen};

/// How much is played before a part, to find the pen and the lines that the cursor may go back to.
pub(crate) const CONTEXT_BYTES: u64 = 8 << 10;
/// What the lines of a full part weigh. It is about 600 lines of a log.
const PART_WEIGHT: usize = 64 << 10;
/// What the lines played past a part weigh, so that its last lines are as the program left them.
const MARGIN_WEIGHT: usize = 8 << 10;
/// For most output, this much before its end is enough to fill a part.
const USUAL_PART_BYTES: usize = 96 << 10;

/// Some bytes of a stream.
pub(crate) struct Window<'a> {
    /// Where in the stream they begin.
    pub(crate) offset: u64,
    pub(crate) bytes: &'a [u8],
    /// They are the last that have been written.
    pub(crate) is_last: bool,
}

/// Some lines of a stream, as a terminal shows them.
pub(crate) struct Part {
    pub(crate) from: u64,
    /// Where the next part begins.
    pub(crate) to: u64,
    /// It reaches the end so far, and so may still change.
    pub(crate) is_last: bool,
    pub(crate) lines: Vec<Line>,
}

impl Part {
    /// The part that begins at `from`, which is in `window` or past the end of the stream.
    pub(crate) fn starting(from: u64, window: &Window<'_>) -> Self {
        let within = |offset: u64| ((offset - window.offset) as usize).min(window.bytes.len());
        let mut emulator = Emulator::new(window.offset);
        _ = emulator.feed(&window.bytes[..within(from)], keep_to(0));
        emulator.screen.break_line();

        let from = emulator.offset();
        let most = emulator.screen.weight() + PART_WEIGHT + MARGIN_WEIGHT;
        let played = emulator.feed(&window.bytes[within(from)..], |screen| {
            if screen.weight() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let mut to = emulator.offset();
        let is_last = window.is_last && played.is_continue();
        let mut lines = emulator.screen.into_lines();
        lines.retain(|line| line.offset >= from);

        // A part ends where a line begins, unless one line fills the whole window.
        let kept = count_that_fit(lines.iter()).min(lines.len() - 1);
        if !is_last && lines[kept].offset > from {
            to = lines[kept].offset;
            lines.retain(|line| line.offset < to);
        }
        Self::new(from, to, is_last, lines)
    }

    /// The part that ends where `window` does.
    pub(crate) fn ending(window: &Window<'_>) -> Self {
        let skipped = window.bytes.len().saturating_sub(USUAL_PART_BYTES);
        let offset = window.offset + skipped as u64;
        let part = Self::last_of(&Window { offset, bytes: &window.bytes[skipped..], ..*window });
        let weight: usize = part.lines.iter().map(Line::weight).sum();
        if skipped > 0 && weight < PART_WEIGHT / 2 { Self::last_of(window) } else { part }
    }

    fn last_of(window: &Window<'_>) -> Self {
        let mut emulator = Emulator::new(window.offset);
        _ = emulator.feed(window.bytes, keep_to(PART_WEIGHT + MARGIN_WEIGHT));
        let to = emulator.offset();
        let mut lines = emulator.screen.into_lines();

        let mut first = lines.len() - count_that_fit(lines.iter().rev());
        // The window may begin in the middle of a line, which then belongs to the part before.
        if first == 0 && window.offset > 0 && lines.get(1).is_some_and(|line| line.offset < to) {
            first = 1;
        }
        let from = lines[first].offset;
        lines.retain(|line| line.offset >= from);
        Self::new(from, to, window.is_last, lines)
    }

    /// The line that the cursor waits on is left out while it is empty.
    fn new(from: u64, to: u64, is_last: bool, mut lines: Vec<Line>) -> Self {
        lines.pop_if(|last| last.is_empty() && (is_last || last.offset == to));
        Self { from, to, is_last, lines }
    }
}

/// Drops lines from the top of a screen that weighs more than this.
fn keep_to(weight: usize) -> impl FnMut(&mut Screen) -> ControlFlow<()> {
    move |screen| {
        while screen.weight() > weight && screen.scroll_out().is_some() {}
        ControlFlow::Continue(())
    }
}

/// How many of these lines, from the first, one part has room for.
fn count_that_fit<'a>(lines: impl Iterator<Item = &'a Line>) -> usize {
    let mut weight = 0;
    let fits = |line: &&Line| {
        weight += line.weight();
        weight <= PART_WEIGHT
    };
    lines.take_while(fits).count()
}
