//! How much room each member has for each class, as far as the router can know.
//!
//! A measurement is old as soon as it arrives. So what has been sent to the member since, or just
//! before, is taken off it.

use std::collections::VecDeque;
use std::time::Duration;

use rota_model::{Amount, Moment};
use rota_protocol::calls::Room;

use super::class::{Class, ClassId, Measurement};

/// About how long a part takes from the order to its start at the member.
const TRANSIT_TIME: Duration = Duration::from_millis(100);

/// The measuring of one member.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) under_way: Option<Question>,
    pub(super) next_due: Option<Moment>,
    /// The last class of its last round, after which the next round goes on.
    pub(super) last_class: ClassId,
    /// The newest class that it has been asked about.
    pub(super) newest_class: ClassId,
    /// All that has ever been sent into its free room. The sums wrap.
    sent: Amount,
    /// What `sent` was before each order that may still be in transit.
    recent: VecDeque<(Moment, Amount)>,
}

/// A measurement that a member has been asked for.
pub(super) struct Question {
    pub(super) classes: Vec<ClassId>,
    pub(super) asked_at: Moment,
    /// How much of all that was sent to it the answer allows for.
    pub(super) seen: Amount,
}

impl Survey {
    /// Its room for the class now. That is none if it has not been measured.
    pub(super) fn room(&self, member: usize, class: &Class) -> Room {
        let Some(Measurement { room, seen }) = class.rooms.get(&member) else {
            return Room::default();
        };
        let unseen = self.sent.zip(*seen, u64::wrapping_sub).to_array();
        let parts = unseen.into_iter().zip(class.work.unit_amount().to_array());
        let taken = parts.filter(|&(_, each)| each > 0).map(|(sum, each)| sum.div_ceil(each)).max();
        Room { now: room.now.saturating_sub(taken.unwrap_or(0)), ..*room }
    }

    /// Notes that units of the class are on their way to the member.
    pub(super) fn note_sent(&mut self, now: Moment, member: usize, class: &Class, units: u64) {
        let into_room = units.min(self.room(member, class).now);
        if into_room > 0 {
            self.forget_arrived(now);
            self.recent.push_back((now, self.sent));
            self.sent = self.sent.zip(class.work.unit_amount().times(into_room), u64::wrapping_add);
        }
    }

    fn forget_arrived(&mut self, now: Moment) {
        while self.recent.pop_front_if(|(at, _)| *at + TRANSIT_TIME < now).is_some() {}
    }

    pub(super) fn ask(&mut self, now: Moment, classes: Vec<ClassId>) {
        self.forget_arrived(now);
        let seen = self.recent.front().map_or(self.sent, |&(_, before)| before);
        self.under_way = Some(Question { classes, asked_at: now, seen });
    }
}
