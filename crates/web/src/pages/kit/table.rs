//! Tables, and the links between their pages.

use maud::{Markup, html};

/// One row. Its id lets a refresh keep it, and any focus in it, while other rows come and go.
pub(crate) struct Row<const COLUMNS: usize> {
    pub(crate) id: String,
    pub(crate) cells: [Markup; COLUMNS],
}

/// On a narrow screen each row becomes a block, in which the cells carry their headings.
pub(crate) fn table<const COLUMNS: usize>(
    name: &str,
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = Row<COLUMNS>>,
) -> Markup {
    html! {
        table aria-label=(name) {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody {
                @for row in rows {
                    tr id=(row.id) {
                        @for (heading, cell) in headings.iter().zip(row.cells) {
                            td data-heading=(heading) { (cell) }
                        }
                    }
                }
            }
        }
    }
}

/// One page of a list that is all at hand.
pub(crate) struct Paged<'a, T> {
    pub(crate) rows: &'a [T],
    /// From 1.
    number: usize,
    /// How many rows come before it, and how many there are in all.
    skipped: usize,
    total: usize,
}

impl<'a, T> Paged<'a, T> {
    /// A page that is past the end, as the list has shrunk, is the last.
    pub(crate) fn of(all: &'a [T], number: Option<usize>, rows_per_page: usize) -> Self {
        let number = number.unwrap_or(1).min(all.len().div_ceil(rows_per_page)).max(1);
        let skipped = (number - 1) * rows_per_page;
        let rows = &all[skipped..all.len().min(skipped + rows_per_page)];
        Self { rows, number, skipped, total: all.len() }
    }

    /// Says which rows these are, with links to the pages beside it. `noun` is what they are of.
    pub(crate) fn links(&self, noun: &str, address_of: impl Fn(usize) -> String) -> Markup {
        let last_row = self.skipped + self.rows.len();
        html! {
            @if self.rows.len() < self.total {
                nav.pager aria-label={ "Pages of " (noun) } {
                    span { (self.skipped + 1) " to " (last_row) " of " (self.total) " " (noun) }
                    @if self.number > 1 { a rel="prev" href=(address_of(self.number - 1)) { "Previous" } }
                    @if last_row < self.total { a rel="next" href=(address_of(self.number + 1)) { "Next" } }
                }
            }
        }
    }
}
