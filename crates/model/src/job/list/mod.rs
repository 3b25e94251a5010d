//! The list of a job that has a task for each line of a file, or for each row of a table.

mod columns;
mod entries;
mod placeholders;
mod rows;
mod source;
mod table;

pub use columns::Columns;
pub use entries::List;
pub use source::{ListFormat, ListSource};
