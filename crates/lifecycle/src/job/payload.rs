//! What a job's tasks run.

use bytes::Bytes;
use rota_model::ByteString;
use rota_model::job::{Columns, Command, List};
use rota_protocol::Document;

/// A job's command and its list. It is read at the first grant, so a waiting job holds none of it.
#[derive(Debug)]
pub struct Payload {
    pub command: Document<Command>,
    list: Bytes,
    /// Where each entry of the list starts.
    entry_offsets: Vec<u32>,
    /// If the list is a table: its columns, and the command into which each row is filled.
    table: Option<(Columns, Command)>,
}

/// One task's command, with what it gets of its job's list.
pub(crate) struct Invocation {
    pub(crate) command: Document<Command>,
    pub(crate) entry: Option<ByteString>,
    pub(crate) variables: Vec<(String, String)>,
}

impl Payload {
    pub fn new(command: &Command, list: List) -> Self {
        let start = list.0.as_ptr().addr();
        let offset_of = |entry: &[u8]| (entry.as_ptr().addr() - start) as u32;
        let entry_offsets = list.entries().map(offset_of).collect();
        let table = list.columns().map(|columns| (columns, command.clone()));
        Self { command: Document::new(command), list: list.0, entry_offsets, table }
    }

    /// What the task at this position runs. A keeper puts in a line by itself, and knows no tables.
    pub(crate) fn invocation(&self, position: u32) -> Invocation {
        let entry = self.entry(position);
        let (Some((columns, command)), Some(row)) = (&self.table, &entry) else {
            return Invocation { command: self.command.clone(), entry, variables: Vec::new() };
        };
        let command = Command { argv: columns.fill(&command.argv, row), ..command.clone() };
        Invocation {
            command: Document::new(&command),
            entry: None,
            variables: columns.variables(row),
        }
    }

    /// The list of only the tasks at these positions.
    pub fn list_of(&self, positions: impl Iterator<Item = u32>) -> List {
        let entries = positions.filter_map(|position| self.entry(position));
        List::of(self.table.as_ref().map(|(columns, _)| columns), entries.map(|entry| entry.0))
    }

    /// The entry of the task at this position, if the job has a list.
    fn entry(&self, position: u32) -> Option<ByteString> {
        let &offset = self.entry_offsets.get(position as usize)?;
        let rest = self.list.slice(offset as usize..);
        let length = rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        Some(ByteString(rest.slice(..length)))
    }
}
