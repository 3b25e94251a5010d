//! The reservations' room on the nodes: their calendars, the allotments that are open, and the
//! grants that cannot be taken back at short notice.
//!
//! Times are milliseconds on the wall clock, unless they are a [`Moment`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::Purpose;
use rota_model::{Amount, JobId, Moment, ReservationId};

use crate::calendar::{CalendarId, Calendars, Lost, MARGIN, Query, Steps, Subject};
use crate::keys::{AccountId, GrantKey, NodeKey, SessionKey};
use crate::room::Room;
use crate::state::nodes::Nodes;

/// Launches take time, so a deadline's task may outlast its allotment by this many milliseconds.
pub(crate) const LAUNCH_ALLOWANCE: i64 = 250;

/// The scheduler's record of where reservations lie.
#[derive(Default)]
pub(crate) struct Allotments {
    pub(crate) calendars: Calendars,
    pub(crate) reservations: BTreeMap<ReservationId, LaidOut>,
    /// For each reservation that has one, the start of the next allotment to open.
    pub(crate) agenda: BTreeSet<(i64, ReservationId)>,
    /// The allotments that have begun or soon will, in the order in which they are served.
    pub(crate) open: BTreeMap<OpenKey, Open>,
    /// The grants that run within an allotment, and so are not preempted.
    pub(crate) covers: HashMap<GrantKey, Cover>,
    pub(crate) pins: BTreeMap<(NodeKey, GrantKey), Pin>,
    /// The covered grants that started before their allotments are in the calendars.
    pub(crate) early: BTreeMap<(NodeKey, GrantKey), Early>,
    /// The grants that have outlasted their allotments and found no other place, by reservation.
    pub(crate) lingering: HashMap<GrantKey, ReservationId>,
    /// The grants that were preempted for an allotment and have yet to stop.
    pub(crate) stopping: HashMap<GrantKey, Stopping>,
    /// The reservations whose running grants must be matched with their allotments again.
    pub(crate) to_match: BTreeSet<ReservationId>,
    /// Room that is taken from the nodes for the length of one pass, so that nobody borrows it.
    pub(crate) withheld: BTreeMap<NodeKey, Room>,
    /// What the last pass withheld, to say why a job waits.
    pub(crate) last_withheld: BTreeMap<NodeKey, Room>,
    /// What the last pass withheld under ceilings.
    pub(crate) withheld_under: HashMap<Subject, Amount>,
    /// The sessions for all of whose waiting units the last pass withheld room.
    pub(crate) awaiting_room: BTreeSet<SessionKey>,
    /// The sessions in a reservation of room whose waiting tasks all had time in its allotments, as
    /// of the last pass. Such a task starts elsewhere only if it can then run to its limit.
    pub(crate) provided_for: BTreeSet<SessionKey>,
    /// The earliest time for the next search for borrowers to preempt.
    pub(crate) next_clearing: Option<i64>,
    pub(crate) wakeup: Option<i64>,
    /// The wall clock, less the scheduler's.
    pub(crate) wall_offset: i64,
    /// The longest grace period of any grant so far.
    pub(crate) longest_grace: i64,
    /// What the next survey reports as lost.
    pub(crate) lost: Vec<Lost>,
    pub(crate) grants_made: u64,
}

/// One reservation's layout, and how far through it time has come.
pub(crate) struct LaidOut {
    pub(crate) layout: Arc<Layout>,
    /// The index of the next allotment to open.
    pub(crate) next: usize,
    /// How far the present repeat lies after the first.
    pub(crate) shift: i64,
    /// The last group of jobs for which an allotment has opened.
    pub(crate) last_group_opened: Option<u32>,
}

/// Names an open allotment. Its order is the order of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpenKey {
    pub(crate) precedence: Precedence,
    pub(crate) start: i64,
    pub(crate) id: ReservationId,
    pub(crate) index: usize,
}

/// Who comes first when a node is short of room, as while a task is slow to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    Maintenance,
    Deadline,
    Room,
}

/// An allotment that has begun, or whose room is about to be taken back from borrowers.
pub(crate) struct Open {
    pub(crate) end: i64,
    /// Each of its parts that is on a known node.
    pub(crate) parts: Vec<OpenPart>,
    /// How many grants it covers.
    pub(crate) covered: u64,
    /// The sum of the time limits of the units that it has been given.
    pub(crate) time_given: i64,
    /// One of its grants has outlasted its time limit.
    pub(crate) has_overrun: bool,
}

/// An open allotment's room on one node.
#[derive(Clone)]
pub(crate) struct OpenPart {
    pub(crate) node: NodeKey,
    pub(crate) whole: Room,
    /// What its grants leave of that.
    pub(crate) spare: Room,
}

/// Where in an open allotment a grant runs.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub(crate) open: OpenKey,
    pub(crate) part: usize,
    pub(crate) end: i64,
}

/// A covered grant, for the time until its allotment or that allotment's guard begins.
pub(crate) struct Early {
    pub(crate) room: Room,
    pub(crate) account: AccountId,
    pub(crate) until: i64,
}

/// A grant that has been told to stop.
pub(crate) struct Stopping {
    pub(crate) job: JobId,
    /// When its grace period runs out.
    pub(crate) gone_by: i64,
}

/// A grant that the calendars must allow for: it cannot be preempted, or its grace period is longer
/// than the cluster's.
pub(crate) struct Pin {
    pub(crate) room: Room,
    pub(crate) account: AccountId,
    /// When its time limit runs out.
    pub(crate) limit_end: Moment,
    /// Its grace period, or the cluster's if that is longer.
    pub(crate) grace: i64,
    pub(crate) is_preemptible: bool,
}

impl Allotments {
    #[inline]
    pub(crate) fn wall(&self, moment: Moment) -> i64 {
        if moment == Moment::NEVER { i64::MAX } else { moment.0.saturating_add(self.wall_offset) }
    }

    pub(crate) fn moment(&self, wall: i64) -> Moment {
        Moment(wall.saturating_sub(self.wall_offset))
    }

    pub(crate) fn wake_by(&mut self, time: i64) {
        self.wakeup = Some(self.wakeup.map_or(time, |other| other.min(time)));
    }

    pub(crate) fn layout(&self, id: ReservationId) -> &Arc<Layout> {
        &self.reservations[&id].layout
    }

    pub(crate) fn allotment(&self, key: OpenKey) -> &Allotment {
        &self.layout(key.id).allotments[key.index]
    }

    /// When the allotment's guard begins. From then on the calendars have its room.
    pub(crate) fn guard_start(&self, key: OpenKey) -> i64 {
        key.start - self.layout(key.id).guard
    }

    /// The keys of one reservation's open allotments.
    pub(crate) fn open_of(&self, id: ReservationId) -> impl Iterator<Item = OpenKey> {
        self.open.keys().copied().filter(move |key| key.id == id)
    }

    /// Whether the grant may not be preempted for a share.
    pub(crate) fn protects(&self, node: NodeKey, grant: GrantKey) -> bool {
        self.covers.contains_key(&grant) || self.is_pinned(node, grant)
    }

    pub(crate) fn is_pinned(&self, node: NodeKey, grant: GrantKey) -> bool {
        self.pins.get(&(node, grant)).is_some_and(|pin| !pin.is_preemptible)
    }

    /// The time for which a pin holds its room whatever happens, apart from any allotment.
    pub(crate) fn span_of(&self, grant: GrantKey, pin: &Pin, now: i64) -> Range<i64> {
        let start = self.covers.get(&grant).map_or(now, |cover| cover.end);
        let end = gone_by(self.wall(pin.limit_end), pin.grace, pin.is_preemptible, now);
        // A grant that should have gone is still there now.
        start..end.max(now + 1)
    }

    fn pins_on(&self, node: NodeKey) -> impl Iterator<Item = (GrantKey, &Pin)> {
        let from_first = self.pins.range((node, GrantKey::lowest())..);
        from_first
            .take_while(move |((on, _), _)| *on == node)
            .map(|(&(_, grant), pin)| (grant, pin))
    }

    pub(crate) fn calendar_of(&self, nodes: &Nodes, node: NodeKey) -> Option<CalendarId> {
        self.calendars.find(&Subject::Node(nodes.spec(node).name.clone()))
    }

    /// The room that neither a reservation nor a pin has on a node at any time in `span`. It is
    /// `None` if nothing is reserved there then, and so nothing limits a grant but what is free.
    pub(crate) fn unreserved(
        &self,
        nodes: &Nodes,
        node: NodeKey,
        now: i64,
        span: Range<i64>,
    ) -> Option<Room> {
        self.unreserved_beside_limits(nodes, node, now, span, 0)
    }

    /// The same, with each pin taken to end `grace` sooner.
    pub(crate) fn unreserved_beside_limits(
        &self,
        nodes: &Nodes,
        node: NodeKey,
        now: i64,
        span: Range<i64>,
        grace: i64,
    ) -> Option<Room> {
        let calendar = self.calendar_of(nodes, node)?;
        if self.calendars.is_clear(calendar, span.clone()) {
            return None;
        }
        let mut held = Steps::new();
        for (grant, pin) in self.pins_on(node) {
            let pinned = self.span_of(grant, pin, now);
            held.add(pinned.start..pinned.end - grace, &pin.room);
        }
        let from_first = self.early.range((node, GrantKey::lowest())..);
        for (_, early) in from_first.take_while(|((on, _), _)| *on == node) {
            held.add(now..early.until, &early.room);
        }
        Some(self.calendars.room(calendar, &Query::beside(&held, nodes.total(node), span)))
    }
}

/// When a grant is sure to be gone, if everything that may be done about it is done at `now`.
pub(crate) fn gone_by(limit_end: i64, grace: i64, is_preemptible: bool, now: i64) -> i64 {
    let told_to_stop = if is_preemptible { limit_end.min(now + MARGIN) } else { limit_end };
    told_to_stop.saturating_add(grace)
}

impl Open {
    /// The last time for one of its tasks to be told to stop. An overrun earns no allowance.
    pub(crate) fn end_with_allowance(&self) -> i64 {
        if self.has_overrun { self.end } else { self.end + LAUNCH_ALLOWANCE }
    }
}

impl Precedence {
    pub(crate) fn of(purpose: &Purpose) -> Self {
        match purpose {
            Purpose::Maintenance { .. } => Self::Maintenance,
            Purpose::Deadline { .. } => Self::Deadline,
            _ => Self::Room,
        }
    }
}

impl LaidOut {
    /// Begins at the repeat that has not ended by `now`.
    pub(crate) fn new(layout: Arc<Layout>, now: i64) -> Self {
        let shift = match (layout.period, layout.end()) {
            (Some(period), Some(end)) if end <= now => ((now - end) / period + 1) * period,
            _ => 0,
        };
        Self { layout, next: 0, shift, last_group_opened: None }
    }

    /// When the next allotment to open begins.
    pub(crate) fn next_start(&self) -> Option<i64> {
        Some(self.layout.allotments.get(self.next)?.start + self.shift)
    }

    /// Moves on by one allotment, and after the last to the next repeat.
    pub(crate) fn advance(&mut self) {
        let group = self.layout.allotments[self.next].group;
        self.last_group_opened = self.last_group_opened.max(Some(group));
        self.next += 1;
        if let Some(period) =
            self.layout.period.filter(|_| self.next == self.layout.allotments.len())
        {
            self.next = 0;
            self.shift += period;
        }
    }
}
