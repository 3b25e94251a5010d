//! What a job's tasks run.

use bytes::Bytes;
use rota_model::ByteString;
use rota_model::job::{Command, List};
use rota_protocol::Document;

/// A job's command and its list. It is read at the first grant, so a waiting job holds none of it.
#[derive(Debug)]
pub struct Payload {
    pub command: Document<Command>,
    list: Bytes,
    /// Where each entry of the list starts.
    entry_offsets: Vec<u32>,
}

impl Payload {
    pub fn new(command: &Command, list: List) -> Self {
        let start = list.0.as_ptr().addr();
        let offset_of = |entry: &[u8]| (entry.as_ptr().addr() - start) as u32;
        let entry_offsets = list.entries().map(offset_of).collect();
        Self { command: Document::new(command), list: list.0, entry_offsets }
    }

    /// The entry of the task at this position, if the job has a list.
    pub fn entry(&self, position: u32) -> Option<ByteString> {
        let &offset = self.entry_offsets.get(position as usize)?;
        let rest = self.list.slice(offset as usize..);
        let length = rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        Some(ByteString(rest.slice(..length)))
    }
}
