//! Reading records straight from the pages of a database that SQLite gives up on.
//!
//! The layout is that of SQLite's "Database File Format". Any byte may be wrong, so each read is
//! bounded, and a record counts only if it passes its checksum.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::database::{PAGE_BYTES, checksum};
use super::log::Log;

/// The table of records is the first to be made, and its index the second.
const TABLE_ROOT: u32 = 2;
const INDEX_ROOT: u32 = 3;

/// The first byte of each kind of page in a tree.
const INDEX_INTERIOR: u8 = 2;
const TABLE_INTERIOR: u8 = 5;
const INDEX_LEAF: u8 = 10;
const TABLE_LEAF: u8 = 13;

/// Offsets in the header of a page in a tree.
const CELL_COUNT_AT: usize = 3;
const LAST_CHILD_AT: usize = 8;
const LEAF_HEADER_BYTES: usize = 8;
const INTERIOR_HEADER_BYTES: usize = 12;

/// How the first page begins, and where it names the first page of the list of free pages.
const FILE_MAGIC: &[u8] = b"SQLite format 3\0";
const FREE_LIST_AT: usize = 32;
const FREE_COUNT_AT: usize = 36;

const PAGE_NUMBER_BYTES: usize = 4;
/// A row that is larger than the first of these keeps at least the second in its leaf, and the rest
/// in a chain of overflow pages.
const MOST_LOCAL_BYTES: usize = PAGE_BYTES - 35;
const LEAST_LOCAL_BYTES: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;
const OVERFLOW_BYTES: usize = PAGE_BYTES - PAGE_NUMBER_BYTES;

/// The latest version of each page that is left, by its number.
pub(super) struct Pages<'a>(BTreeMap<u32, Page<'a>>);

#[derive(Clone, Copy)]
struct Page<'a> {
    bytes: &'a [u8],
    /// Its place in the log. Pages in the database's file have none, and are older.
    position: Option<usize>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(database: &'a [u8], log: &Log<'a>) -> Self {
        let mut pages = BTreeMap::new();
        for (number, bytes) in (1..).zip(database.chunks(PAGE_BYTES)) {
            pages.insert(number, Page { bytes, position: None });
        }
        for frame in log.committed() {
            let page = Page { bytes: frame.page, position: Some(frame.position) };
            pages.insert(frame.page_number, page);
        }
        Self(pages)
    }

    /// Every record that can be read whole.
    pub(super) fn records(&self) -> BTreeMap<Vec<u8>, Bytes> {
        let mut records = BTreeMap::new();
        for page in self.in_use(TABLE_ROOT, &[TABLE_LEAF]) {
            for (key, value) in cells(page).filter_map(|cell| self.record_in(cell)) {
                records.entry(key).or_insert(value);
            }
        }
        records
    }

    /// Every key that the index names, which it may do for a record that is lost.
    pub(super) fn indexed_keys(&self) -> BTreeSet<Vec<u8>> {
        let mut keys = BTreeSet::new();
        for page in self.in_use(INDEX_ROOT, &[INDEX_LEAF, INDEX_INTERIOR]) {
            let child_bytes = if is_interior(page) { PAGE_NUMBER_BYTES } else { 0 };
            keys.extend(cells(page).filter_map(|cell| key_in(cell.get(child_bytes..)?)));
        }
        keys
    }

    /// The pages of these kinds that belong to a tree, or that damage has cut off from it. The most
    /// trustworthy come first.
    fn in_use(&self, root: u32, kinds: &[u8]) -> Vec<&'a [u8]> {
        let (reached, is_tree_whole) = self.walk(root);
        let free = self.free_pages();
        // A free page still has the records that were deleted from it.
        let may_be_in_use = |number| match &free {
            Some(free) => !free.contains(number),
            None => !is_tree_whole,
        };
        let mut pages = Vec::new();
        for (number, page) in &self.0 {
            let is_reached = reached.contains(number);
            if kinds.contains(&page.bytes[0]) && (is_reached || may_be_in_use(number)) {
                pages.push((is_reached, *page));
            }
        }
        pages.sort_by_key(|&(is_reached, page)| Reverse((is_reached, page.position)));
        pages.into_iter().map(|(_, page)| page.bytes).collect()
    }

    /// The numbers of the pages that a root leads to, and whether each was a page of a tree.
    fn walk(&self, root: u32) -> (BTreeSet<u32>, bool) {
        let mut reached = BTreeSet::new();
        let mut is_whole = true;
        let mut to_visit = vec![root];
        while let Some(number) = to_visit.pop() {
            let is_new = reached.insert(number);
            match self.page(number) {
                Some([TABLE_LEAF | INDEX_LEAF, ..]) if is_new => {}
                Some(page) if is_new && is_interior(page) => {
                    to_visit.extend(cells(page).filter_map(|cell| u32_at(cell, 0)));
                    to_visit.extend(u32_at(page, LAST_CHILD_AT));
                }
                _ => is_whole = false,
            }
        }
        (reached, is_whole)
    }

    /// The numbers of the free pages, unless their list is damaged.
    fn free_pages(&self) -> Option<BTreeSet<u32>> {
        let first_page = self.page(1).filter(|page| page.starts_with(FILE_MAGIC))?;
        let mut free = BTreeSet::new();
        let mut trunk_number = u32_at(first_page, FREE_LIST_AT)?;
        while trunk_number != 0 {
            let is_new = free.insert(trunk_number);
            // A trunk is the next trunk's number, a count, and that many numbers.
            let trunk = self.page(trunk_number).filter(|_| is_new)?;
            for leaf in 0..u32_at(trunk, PAGE_NUMBER_BYTES)? as usize {
                free.insert(u32_at(trunk, (2 + leaf) * PAGE_NUMBER_BYTES)?);
            }
            trunk_number = u32_at(trunk, 0)?;
        }
        (free.len() == u32_at(first_page, FREE_COUNT_AT)? as usize).then_some(free)
    }

    fn record_in(&self, mut cell: &[u8]) -> Option<(Vec<u8>, Bytes)> {
        let size = take_varint(&mut cell)?;
        let _row_id = take_varint(&mut cell)?;
        let row = self.whole_row(cell, size)?;
        let [key, stored, value] = columns(&row)?;
        let stored = stored.iter().fold(0, |sum: u32, &byte| sum << 8 | u32::from(byte));
        let is_whole = stored == checksum(key, value);
        is_whole.then(|| (key.to_vec(), Bytes::copy_from_slice(value)))
    }

    /// A row of `size` bytes that begins at `start`, with the part that is in overflow pages.
    fn whole_row(&self, start: &[u8], size: usize) -> Option<Vec<u8>> {
        if size <= MOST_LOCAL_BYTES {
            return Some(start.get(..size)?.to_vec());
        }
        let mut local_bytes = LEAST_LOCAL_BYTES + (size - LEAST_LOCAL_BYTES) % OVERFLOW_BYTES;
        if local_bytes > MOST_LOCAL_BYTES {
            local_bytes = LEAST_LOCAL_BYTES;
        }
        let mut row = start.get(..local_bytes)?.to_vec();
        let mut next = u32_at(start, local_bytes)?;
        let mut visited = BTreeSet::new();
        while row.len() < size {
            let is_new = visited.insert(next);
            let page = self.page(next).filter(|_| is_new)?;
            next = u32_at(page, 0)?;
            row.extend(&page[PAGE_NUMBER_BYTES..]);
        }
        row.truncate(size);
        Some(row)
    }

    fn page(&self, number: u32) -> Option<&'a [u8]> {
        self.0.get(&number).map(|page| page.bytes)
    }
}

fn is_interior(page: &[u8]) -> bool {
    matches!(page, [TABLE_INTERIOR | INDEX_INTERIOR, ..])
}

/// A page from the start of each of its cells.
fn cells(page: &[u8]) -> impl Iterator<Item = &[u8]> {
    let header_bytes = if is_interior(page) { INTERIOR_HEADER_BYTES } else { LEAF_HEADER_BYTES };
    let count = u16_at(page, CELL_COUNT_AT).unwrap_or(0);
    let offsets = (0..count).map_while(move |cell| u16_at(page, header_bytes + 2 * cell));
    offsets.filter_map(|offset| page.get(offset..))
}

/// The key in a cell of the index. Keys are short, so none has overflow pages.
fn key_in(mut cell: &[u8]) -> Option<Vec<u8>> {
    let size = take_varint(&mut cell)?;
    let [key, _row_id] = columns(cell.get(..size)?)?;
    Some(key.to_vec())
}

/// The columns of a row that has exactly `N`, each a blob or an integer.
fn columns<const N: usize>(row: &[u8]) -> Option<[&[u8]; N]> {
    let mut types = row;
    let header_bytes = take_varint(&mut types)?;
    let mut body = row.get(header_bytes..)?;
    let mut columns = [&[][..]; N];
    for column in &mut columns {
        *column = match take_varint(&mut types)? {
            bytes @ 1..=4 => body.split_off(..bytes)?,
            5 => body.split_off(..6)?,
            6 => body.split_off(..8)?,
            // The integers 0 and 1 take no room.
            8 => &[0],
            9 => &[1],
            blob @ 12.. if blob % 2 == 0 => body.split_off(..(blob - 12) / 2)?,
            _ => return None,
        };
    }
    body.is_empty().then_some(columns)
}

/// Takes a number of seven bits to a byte. None here needs the ninth byte that SQLite allows.
fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0_u64;
    for _ in 0..8 {
        let byte = bytes.split_off_first()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return number.try_into().ok();
        }
    }
    None
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?).into())
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}
