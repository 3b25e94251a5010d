//! Listings that take several replies.

use serde::Serialize;

use crate::Document;

/// The most rows that one reply to a listing holds.
pub const PAGE_ROWS: usize = 10_000;
/// A page also ends with the row that takes it past this size. Ordinary rows never do.
const PAGE_BYTES: usize = 24 << 20;

/// Gathers a listing whose pages each start after the last row of the one before.
pub struct Pages<Row> {
    rows: Vec<Row>,
    has_more: bool,
}

impl<Row> Default for Pages<Row> {
    fn default() -> Self {
        Self { rows: Vec::new(), has_more: true }
    }
}

impl<Row: Serialize> Pages<Row> {
    /// Drops the rows that do not fit in one page, and gives the first of those.
    pub fn cut(rows: &mut Vec<Row>) -> Option<Row> {
        let mut bytes = 0;
        let is_past_the_end = |row: &Row| {
            let is_full = bytes >= PAGE_BYTES;
            bytes += Document::size_of(row);
            is_full
        };
        let end = rows.iter().position(is_past_the_end)?;
        rows.drain(end..).next()
    }

    /// Whether there may be another page to fetch.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Adds the next page. One that is not full is the last.
    pub fn add(&mut self, page: Vec<Row>) {
        // A later release's rows may be larger than this one can see.
        self.has_more = page.len() >= PAGE_ROWS || Document::size_of(&page) >= PAGE_BYTES / 2;
        self.rows.extend(page);
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_page_is_followed_by_another() {
        let mut pages = Pages::default();
        assert!(pages.has_more());
        pages.add(vec![0; PAGE_ROWS]);
        assert!(pages.has_more());
        pages.add(vec![1]);
        assert!(!pages.has_more());
        assert_eq!(pages.into_rows().len(), PAGE_ROWS + 1);
    }

    #[test]
    fn large_rows_take_more_pages_and_all_arrive() {
        let all = vec!["x".repeat(1 << 20); 60];
        let mut pages = Pages::default();
        while pages.has_more() {
            let mut page = all[pages.rows().len()..].to_vec();
            Pages::cut(&mut page);
            assert!(page.len() <= 24);
            pages.add(page);
        }
        assert!(pages.into_rows() == all);
    }
}
