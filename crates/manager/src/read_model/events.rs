//! The latest events, for those who follow them.

use std::collections::VecDeque;

use rota_model::{Epoch, JobId};
use rota_protocol::Document;
use rota_protocol::calls::{Cursor, Event, EventPage};

/// Events that are kept for followers who have fallen behind.
const EVENTS_KEPT: usize = 1 << 15;
/// Large ones are kept for a shorter time. All that are kept fit in one reply.
const BYTES_KEPT: usize = 32 << 20;

/// The last events of this epoch, numbered from its start.
pub(super) struct EventLog {
    epoch: Epoch,
    /// Each with its size.
    events: VecDeque<(Event, usize)>,
    bytes: usize,
    next_sequence: u64,
}

impl EventLog {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self { epoch, events: VecDeque::new(), bytes: 0, next_sequence: 0 }
    }

    pub(super) fn push(&mut self, event: Event) {
        let bytes = Document::size_of(&event);
        self.bytes += bytes;
        while (self.events.len() >= EVENTS_KEPT || self.bytes > BYTES_KEPT)
            && let Some((_, oldest_bytes)) = self.events.pop_front()
        {
            self.bytes -= oldest_bytes;
        }
        self.events.push_back((event, bytes));
        self.next_sequence += 1;
    }

    /// The place after the last event.
    pub(super) fn cursor(&self) -> Cursor {
        Cursor { epoch: self.epoch, sequence: self.next_sequence }
    }

    /// The events after a cursor, of one job or of everything. With no cursor there are none.
    pub(super) fn after(&self, after: Option<Cursor>, only: Option<JobId>) -> EventPage {
        let cursor = self.cursor();
        let Some(first) = self.place_of(after.unwrap_or(cursor)) else {
            return EventPage { events: Vec::new(), cursor, missed: true };
        };
        let is_wanted = |event: &&Event| only.is_none() || job_of(event) == only;
        let events = self.events.range(first..).map(|(event, _)| event);
        let events = events.filter(is_wanted).cloned().collect();
        EventPage { events, cursor, missed: false }
    }

    /// `None` if events after the cursor are gone, or the cursor is not this log's.
    fn place_of(&self, cursor: Cursor) -> Option<usize> {
        if cursor.epoch != self.epoch {
            return None;
        }
        let behind = self.next_sequence.checked_sub(cursor.sequence)?;
        self.events.len().checked_sub(usize::try_from(behind).ok()?)
    }
}

fn job_of(event: &Event) -> Option<JobId> {
    match event {
        Event::Job { job } => Some(job.id),
        Event::Task { job, .. } => Some(*job),
        _ => None,
    }
}
