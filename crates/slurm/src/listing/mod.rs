//! Jobs as Slurm's listings show them, and the two ways in which its commands print rows.

mod layout;
mod row;
mod selection;
mod table;

pub(crate) use layout::{Column, Layout};
pub(crate) use row::{Part, Row};
pub(crate) use selection::{Detail, Selection};
pub(crate) use table::{Field, Style, Table};
