//! SQLite's write-ahead log, read past the damage at which SQLite stops.
//!
//! The log is a header and then frames, each with one page. A frame's checksum starts from the one
//! stored before it, so a frame can be checked without those further back. When the log starts
//! again from its top it takes a new salt, which tells its frames from those left over.

use super::database::PAGE_BYTES;

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
/// The salt and then the checksum, of this size each, end both kinds of header.
const FIELD_BYTES: usize = 8;

/// One version of a page.
pub(super) struct Frame<'a> {
    /// Its place in the log, from 0.
    pub(super) position: usize,
    pub(super) page_number: u32,
    pub(super) page: &'a [u8],
    /// It is the last of its transaction.
    pub(super) is_commit: bool,
}

/// The frames that pass their checksums, in the order in which they were written.
pub(super) struct Log<'a> {
    pub(super) frames: Vec<Frame<'a>>,
    has_header: bool,
}

impl<'a> Log<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Self {
        let Some((header, body)) = bytes.split_at_checked(HEADER_BYTES) else {
            return Self { frames: Vec::new(), has_header: false };
        };
        let (header_salt, mut previous) = salt_and_checksum(header);
        let summed = &header[..HEADER_BYTES - FIELD_BYTES];
        let has_header = previous != [0, 0] && checksum([0, 0], summed) == previous;
        let mut current_salt = has_header.then_some(header_salt);

        let mut frames = Vec::new();
        for (position, frame) in body.chunks_exact(FRAME_HEADER_BYTES + PAGE_BYTES).enumerate() {
            let (frame_header, page) = frame.split_at(FRAME_HEADER_BYTES);
            let (salt, stored) = salt_and_checksum(frame_header);
            let page_number = word(frame_header, 0);
            let is_intact = page_number != 0
                && current_salt.is_none_or(|current| current == salt)
                && checksum(checksum(previous, &frame_header[..FIELD_BYTES]), page) == stored;
            if is_intact {
                current_salt = Some(salt);
                let is_commit = word(frame_header, 1) != 0;
                frames.push(Frame { position, page_number, page, is_commit });
            }
            previous = stored;
        }
        Self { frames, has_header }
    }

    /// Whether a commit that was on the disk lies beyond a frame that SQLite will stop at.
    ///
    /// A power cut can tear only the last transaction. A frame that goes on from the end of a
    /// transaction shows that this was not the last.
    pub(super) fn has_stranded_commit(&self) -> bool {
        let in_place = |(position, frame): &(usize, &Frame)| frame.position == *position;
        let reachable = self.frames.iter().enumerate().take_while(in_place).count();
        let goes_on =
            |pair: &[Frame]| pair[0].is_commit && pair[1].position == pair[0].position + 1;
        self.has_header && self.frames[reachable..].windows(2).any(goes_on)
    }

    /// The frames as far as the last commit.
    pub(super) fn committed(&self) -> &[Frame<'a>] {
        let last_commit = self.frames.iter().rposition(|frame| frame.is_commit);
        &self.frames[..last_commit.map_or(0, |last| last + 1)]
    }
}

fn salt_and_checksum(header: &[u8]) -> ([u32; 2], [u32; 2]) {
    let end = &header[header.len() - 2 * FIELD_BYTES..];
    ([word(end, 0), word(end, 1)], [word(end, 2), word(end, 3)])
}

/// The big-endian 32-bit word with this index.
fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_be_bytes(bytes.as_chunks().0[index])
}

/// SQLite's checksum, in this machine's byte order. No frame passes in a log that has the other.
fn checksum(start: [u32; 2], bytes: &[u8]) -> [u32; 2] {
    let [mut first, mut second] = start;
    for &[a, b, c, d, e, f, g, h] in bytes.as_chunks().0 {
        first = first.wrapping_add(u32::from_ne_bytes([a, b, c, d])).wrapping_add(second);
        second = second.wrapping_add(u32::from_ne_bytes([e, f, g, h])).wrapping_add(first);
    }
    [first, second]
}
