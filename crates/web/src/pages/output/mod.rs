//! A task's output: the pane that shows a stream, and the page that searches it.

mod lines;
pub(super) mod page;
pub(super) mod pane;
mod search;
mod stream;

pub(super) use lines::as_in_a_terminal;
pub(super) use stream::{Position, Stream};
