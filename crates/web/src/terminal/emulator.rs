//! Turns bytes into what they do to a [`Screen`].

use std::ops::ControlFlow;

use anstyle_parse::{Params, Parser, Perform};

use super::screen::Screen;

const BACKSPACE: u8 = 0x08;
/// Abandons any escape sequence that has begun.
const CANCEL: u8 = 0x18;
const TAB_COLUMNS: usize = 8;

/// A screen, and any escape sequence that it is in the middle of.
pub(super) struct Emulator {
    parser: Box<Parser>,
    pub(super) screen: Screen,
}

impl Emulator {
    /// An emulator for output that begins at this byte.
    pub(super) fn new(offset: u64) -> Self {
        Self { parser: Box::default(), screen: Screen::new(offset) }
    }

    /// The first byte that it has not taken.
    pub(super) fn offset(&self) -> u64 {
        self.screen.source.end
    }

    /// Takes characters until `after_each` stops it. It leaves one that `bytes` end in the middle of.
    pub(super) fn feed(
        &mut self,
        bytes: &[u8],
        mut after_each: impl FnMut(&mut Screen) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let end = self.offset() + bytes.len() as u64;
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                self.take(character, character.len_utf8());
                after_each(&mut self.screen)?;
            }
            let invalid = chunk.invalid();
            let is_cut_short = self.offset() + invalid.len() as u64 == end
                && str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
            if !invalid.is_empty() && !is_cut_short {
                self.take(char::REPLACEMENT_CHARACTER, invalid.len());
                after_each(&mut self.screen)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn take(&mut self, character: char, source_bytes: usize) {
        self.screen.source = self.offset()..self.offset() + source_bytes as u64;
        if character == '\n' {
            // A sequence that never ends hides one line, and not all the rest.
            self.parser.advance(&mut self.screen, CANCEL);
        }
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            self.parser.advance(&mut self.screen, byte);
        }
    }
}

/// Whatever is not named here is left out: titles, links, modes, pictures.
impl Perform for Screen {
    fn print(&mut self, character: char) {
        self.write(character);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' | 0x0b | 0x0c => self.line_feed(),
            b'\r' => self.move_to_column(0),
            b'\t' => self.move_to_column((self.column + 1).next_multiple_of(TAB_COLUMNS)),
            BACKSPACE => self.move_to_column(self.column.saturating_sub(1)),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: u8) {
        if ignore || !intermediates.is_empty() {
            return;
        }
        let number = |place| params.iter().nth(place).map_or(0, |param| usize::from(param[0]));
        let count = number(0).max(1);
        match (action, number(0)) {
            (b'm', _) => self.pen.change(params),
            (b'A', _) => self.move_up(count),
            (b'B', _) => self.move_down(count),
            (b'C', _) => self.move_to_column(self.column + count),
            (b'D', _) => self.move_to_column(self.column.saturating_sub(count)),
            (b'E', _) => {
                self.move_down(count);
                self.move_to_column(0);
            }
            (b'F', _) => {
                self.move_up(count);
                self.move_to_column(0);
            }
            (b'G', _) => self.move_to_column(count - 1),
            (b'H' | b'f', _) => self.move_to(count - 1, number(1).saturating_sub(1)),
            (b'J', 0) => self.erase_below(),
            (b'J', 2) => self.erase_page(),
            (b'K', 0) => self.erase_to_the_right(),
            (b'K', 1) => self.erase_to_the_left(),
            (b'K', 2) => self.erase_line(),
            _ => {}
        }
    }
}
