//! Listings that take several replies.

/// The most rows that one reply to a listing holds.
pub const PAGE_ROWS: usize = 10_000;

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

impl<Row> Pages<Row> {
    /// Whether there may be another page to fetch.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Adds the next page. One that is not full is the last.
    pub fn add(&mut self, page: Vec<Row>) {
        self.has_more = page.len() >= PAGE_ROWS;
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
}
