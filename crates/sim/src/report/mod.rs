//! One self-contained HTML page that compares replays.

mod page;
mod plot;
mod series;

pub use page::report;
