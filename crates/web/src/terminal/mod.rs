//! Works out what a terminal would show for a task's output: colours, and lines that are written
//! over. It knows nothing of HTTP or of where the bytes come from.

mod emulator;
mod part;
mod pen;
mod screen;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use part::{CONTEXT_BYTES, Part, Window};
pub(crate) use pen::{Colour, Pen};
pub(crate) use screen::Line;
pub(crate) use search::{Hit, Search};
