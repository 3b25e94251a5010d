//! The sums of the reservations' layouts, for each node and ceiling.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use rota_model::config::Config;
use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::Purpose;
use rota_model::{Name, ReservationId};

use super::steps::{NO_STEPS, Steps};
use super::subject::{Subject, ceilings_of};
use super::survey::Held;
use crate::keys::CounterId;
use crate::room::Room;

/// On top of a grace period: the milliseconds to choose whom to preempt, and to launch in their place.
pub const MARGIN: i64 = 1000;
/// Every period divides a day, so a calendar with nothing but repeats is the same each day.
const DAY: i64 = 24 * 60 * 60 * 1000;

/// The position of one subject's calendar among the [`Calendars`].
pub type CalendarId = usize;

/// A calendar for each node and ceiling.
#[derive(Default)]
pub struct Calendars {
    ids: HashMap<Subject, CalendarId>,
    calendars: Vec<Calendar>,
    /// The ids of the calendars of forgotten nodes, which new subjects are given.
    vacant: Vec<CalendarId>,
    maintenance: BTreeMap<ReservationId, Maintenance>,
    /// How many layouts have been added and not removed.
    layouts: usize,
}

struct Calendar {
    subject: Subject,
    /// The sum of the layouts that do not repeat, each with its guard.
    once: Steps,
    repeating: Vec<Repeating>,
}

/// One layout that repeats, on one calendar.
struct Repeating {
    id: ReservationId,
    period: i64,
    first: Steps,
}

struct Maintenance {
    /// With its guard.
    span: Range<i64>,
    /// If it is empty, every node is included.
    nodes: BTreeSet<Name>,
}

/// A question about one calendar: how much of `total` is free throughout `span`?
#[derive(Clone)]
pub struct Query<'a> {
    pub total: &'a Room,
    pub span: Range<i64>,
    /// What the calendar has booked counts for this long after it ends.
    pub guard: i64,
    /// The room must also be free in every repeat of `span` at this period.
    pub period: Option<i64>,
    /// What the one who asks has taken so far. It repeats with `span`.
    pub own: &'a Steps,
    /// What running work holds.
    pub held: &'a Steps,
    pub ignores_maintenance: bool,
}

impl<'a> Query<'a> {
    /// What is free beside the calendar and `held`, for one who has taken nothing yet.
    pub(crate) fn beside(held: &'a Steps, total: &'a Room, span: Range<i64>) -> Self {
        Self {
            total,
            span,
            guard: 0,
            period: None,
            own: &NO_STEPS,
            held,
            ignores_maintenance: false,
        }
    }
}

impl Calendars {
    /// The subject's calendar, which is made if it has none.
    pub fn id(&mut self, subject: &Subject) -> CalendarId {
        if let Some(id) = self.find(subject) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or(self.calendars.len());
        self.ids.insert(subject.clone(), id);
        match self.calendars.get_mut(id) {
            Some(vacant) => *vacant = Calendar::new(subject),
            None => self.calendars.push(Calendar::new(subject)),
        }
        id
    }

    /// Frees the calendar of a node that has left, unless something is still booked on it.
    pub fn forget_node(&mut self, name: &Name) {
        let subject = Subject::Node(name.clone());
        let Some(id) = self.find(&subject) else { return };
        if self.calendars[id].steady_from().is_none() {
            self.ids.remove(&subject);
            self.vacant.push(id);
        }
    }

    pub fn find(&self, subject: &Subject) -> Option<CalendarId> {
        self.ids.get(subject).copied()
    }

    pub fn subject(&self, id: CalendarId) -> &Subject {
        &self.calendars[id].subject
    }

    /// Whether nothing at all is booked.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layouts == 0
    }

    pub(crate) fn has_maintenance(&self) -> bool {
        !self.maintenance.is_empty()
    }

    /// What some allotments of one user take on each calendar, without their guard.
    pub fn loads<'a>(
        &mut self,
        user: &Name,
        allotments: impl IntoIterator<Item = &'a Allotment>,
        config: &Config,
        mut counter_id: impl FnMut(&Name) -> CounterId,
    ) -> BTreeMap<CalendarId, Steps> {
        let mut loads: BTreeMap<CalendarId, Steps> = BTreeMap::new();
        for allotment in allotments {
            for part in &allotment.parts {
                let room =
                    Room::of(&allotment.container, part.count, &part.devices, &mut counter_id);
                let calendar = self.id(&Subject::Node(part.node.clone()));
                loads.entry(calendar).or_default().add(allotment.span(), &room);
            }
            let Some(pool) = &allotment.pool else { continue };
            let room = Room::under_ceiling(allotment.container.amount.times(allotment.count()));
            for ceiling in ceilings_of(config, pool, user) {
                loads.entry(self.id(&ceiling.subject)).or_default().add(allotment.span(), &room);
            }
        }
        loads
    }

    /// What running work holds on each calendar.
    pub fn sum_held<'a>(
        &mut self,
        held: impl IntoIterator<Item = &'a Held>,
        mut counter_id: impl FnMut(&Name) -> CounterId,
    ) -> BTreeMap<CalendarId, Steps> {
        let mut sums: BTreeMap<CalendarId, Steps> = BTreeMap::new();
        for held in held {
            let room = match held.subject {
                Subject::Node(_) => Room::of(&held.resources, 1, &held.devices, &mut counter_id),
                _ => Room::under_ceiling(held.resources.amount),
            };
            sums.entry(self.id(&held.subject)).or_default().add(held.span.clone(), &room);
        }
        sums
    }

    /// Books a layout, whether or not it fits.
    pub fn add(
        &mut self,
        id: ReservationId,
        layout: &Layout,
        config: &Config,
        counter_id: impl FnMut(&Name) -> CounterId,
    ) {
        self.layouts += 1;
        if let Purpose::Maintenance { nodes } = &layout.purpose {
            for allotment in &layout.allotments {
                let span = allotment.start - layout.guard..allotment.end;
                self.maintenance
                    .insert(id, Maintenance { span, nodes: nodes.iter().cloned().collect() });
            }
            return;
        }
        for (calendar, load) in self.loads(&layout.user, &layout.allotments, config, counter_id) {
            let calendar = &mut self.calendars[calendar];
            let guarded = load.rising_earlier(layout.guard);
            if let Some(period) = layout.period {
                calendar.repeating.push(Repeating { id, period, first: guarded });
                continue;
            }
            for (span, room) in guarded.runs() {
                calendar.once.add(span, room);
            }
        }
    }

    /// Undoes [`Self::add`]. The configuration must be the same.
    pub fn remove(
        &mut self,
        id: ReservationId,
        layout: &Layout,
        config: &Config,
        counter_id: impl FnMut(&Name) -> CounterId,
    ) {
        self.layouts -= 1;
        self.maintenance.remove(&id);
        for (calendar, load) in self.loads(&layout.user, &layout.allotments, config, counter_id) {
            let calendar = &mut self.calendars[calendar];
            if layout.period.is_some() {
                calendar.repeating.retain(|repeating| repeating.id != id);
                continue;
            }
            for (span, room) in load.rising_earlier(layout.guard).runs() {
                calendar.once.subtract(span, room);
            }
        }
    }

    /// Removes every layout. Calendars keep their ids.
    pub fn clear(&mut self) {
        self.layouts = 0;
        self.maintenance.clear();
        for calendar in &mut self.calendars {
            calendar.once = Steps::new();
            calendar.repeating.clear();
        }
    }

    /// The room that is free throughout the query's span. A part of it may be negative.
    pub fn room(&self, id: CalendarId, query: &Query<'_>) -> Room {
        // What repeats would always meet maintenance in the end, so it loses that repeat instead.
        let heeds_maintenance = !query.ignores_maintenance && query.period.is_none();
        if heeds_maintenance && self.maintenance_in(id, query.span.clone()).is_some() {
            return Room::default();
        }
        let calendar = &self.calendars[id];
        let mut most_taken = Room::default();
        for shift in calendar.shifts_that_differ(query) {
            for (own_span, own) in query.own.cover(query.span.clone()) {
                for (span, held) in query.held.cover(own_span.start + shift..own_span.end + shift) {
                    let mut taken = calendar.peak(span.start - query.guard..span.end);
                    taken.add(own);
                    taken.add(held);
                    most_taken.raise_to(&taken);
                }
            }
        }
        let mut room = query.total.clone();
        room.subtract(&most_taken);
        room
    }

    /// What [`Self::room`] costs: how many of the query's repeats it must test.
    pub fn repeats_to_test(&self, id: CalendarId, query: &Query<'_>) -> usize {
        self.calendars[id].shifts_that_differ(query).size_hint().0
    }

    /// The most that is booked of each resource at any instant of `span`.
    pub fn peak(&self, id: CalendarId, span: Range<i64>) -> Room {
        self.calendars[id].peak(span)
    }

    /// Whether nothing is booked on the calendar in `span`.
    pub fn is_clear(&self, id: CalendarId, span: Range<i64>) -> bool {
        span.is_empty()
            || self.calendars[id].peak(span.clone()).is_nothing()
                && self.maintenance_in(id, span).is_none()
    }

    /// The maintenance of the calendar's node that overlaps `span` and ends last, and that end.
    pub fn maintenance_in(&self, id: CalendarId, span: Range<i64>) -> Option<(ReservationId, i64)> {
        let Subject::Node(node) = &self.calendars[id].subject else { return None };
        let overlapping = self.maintenance.iter().filter(|(_, window)| {
            window.span.start < span.end && span.start < window.span.end && window.includes(node)
        });
        overlapping.map(|(&id, window)| (id, window.span.end)).max_by_key(|&(_, end)| end)
    }

    /// Whether the calendar is that of a node which one maintenance includes.
    pub(crate) fn is_in_maintenance(&self, id: CalendarId, maintenance: ReservationId) -> bool {
        let Subject::Node(node) = &self.calendars[id].subject else { return false };
        self.maintenance.get(&maintenance).is_some_and(|window| window.includes(node))
    }

    /// The first start after `start` for which a query with this guard may find more room.
    pub fn next_chance(&self, id: CalendarId, start: i64, guard: i64) -> Option<i64> {
        let calendar = &self.calendars[id];
        let once = calendar.once.next_change(start - guard);
        let repeats =
            calendar.repeating.iter().filter_map(|repeating| repeating.next_change(start - guard));
        let booked = once.into_iter().chain(repeats).min().map(|change| change + guard);
        let maintenance_ends = self.maintenance.values().map(|window| window.span.end);
        maintenance_ends.filter(|&end| end > start).chain(booked).min()
    }

    /// A time from which every calendar is the same each day.
    pub fn steady_from(&self) -> Option<i64> {
        let maintenance_ends = self.maintenance.values().map(|window| window.span.end);
        self.calendars.iter().filter_map(Calendar::steady_from).chain(maintenance_ends).max()
    }

    /// Panics unless these are the sums of `layouts`.
    pub fn check_invariants<'a>(
        &self,
        layouts: impl Iterator<Item = (ReservationId, &'a Layout)>,
        config: &Config,
        mut counter_id: impl FnMut(&Name) -> CounterId,
    ) {
        let blank = self.calendars.iter().map(|calendar| Calendar::new(&calendar.subject));
        let mut expected =
            Self { ids: self.ids.clone(), calendars: blank.collect(), ..Self::default() };
        for (id, layout) in layouts {
            assert!(layout.allotments.is_sorted_by_key(|allotment| allotment.start));
            expected.add(id, layout, config, &mut counter_id);
        }
        assert_eq!(self.layouts, expected.layouts, "the count of layouts has drifted");
        assert_eq!(self.calendars.len(), expected.calendars.len(), "a subject has no calendar");
        assert!(self.maintenance.keys().eq(expected.maintenance.keys()), "maintenance has drifted");
        for (calendar, expected) in self.calendars.iter().zip(&expected.calendars) {
            let subject = &calendar.subject;
            assert!(
                calendar.once.is_same_as(&expected.once),
                "the calendar of {subject:?} has drifted"
            );
            assert_eq!(
                calendar.repeating.len(),
                expected.repeating.len(),
                "repeats on {subject:?}"
            );
        }
    }
}

impl Calendar {
    fn new(subject: &Subject) -> Self {
        Self { subject: subject.clone(), once: Steps::new(), repeating: Vec::new() }
    }

    /// The most that is booked of each resource at any instant of `span`.
    fn peak(&self, span: Range<i64>) -> Room {
        if self.repeating.is_empty() {
            return self.once.peak(span);
        }
        let steady_from = self.steady_from().map_or(span.start, |steady| steady.max(span.start));
        let span = span.start..span.end.min(steady_from + DAY);
        let mut peak = Room::default();
        let mut time = span.start;
        while time < span.end {
            let mut booked = self.once.peak(time..time + 1);
            let mut next = self.once.next_change(time).unwrap_or(span.end);
            for repeating in &self.repeating {
                let in_first = time - repeating.shift_at(time);
                booked.add(&repeating.first.peak(in_first..in_first + 1));
                next = next.min(repeating.next_change(time).unwrap_or(span.end));
            }
            peak.raise_to(&booked);
            time = next;
        }
        peak
    }

    fn steady_from(&self) -> Option<i64> {
        let first_repeats = self.repeating.iter().map(|repeating| &repeating.first);
        first_repeats.chain([&self.once]).filter_map(Steps::span).map(|span| span.end).max()
    }

    /// How far each repeat of the query that must be looked at lies after its first.
    fn shifts_that_differ(&self, query: &Query<'_>) -> impl Iterator<Item = i64> + use<> {
        let Some(period) = query.period else { return (0..=0).step_by(1) };
        let held_until = query.held.span().map(|span| span.end);
        let steady_from = self.steady_from().max(held_until).unwrap_or(query.span.start);
        let cycle = if self.repeating.is_empty() { 0 } else { DAY };
        (0..=(steady_from - query.span.start).max(0) + cycle).step_by(period as usize)
    }
}

impl Repeating {
    /// How far the last repeat to begin by `time` lies after the first.
    fn shift_at(&self, time: i64) -> i64 {
        let start = self.first.span().map_or(time, |span| span.start);
        (time - start).max(0) / self.period * self.period
    }

    fn next_change(&self, time: i64) -> Option<i64> {
        let shift = self.shift_at(time);
        let in_this_repeat = self.first.next_change(time - shift).map(|change| change + shift);
        in_this_repeat.or_else(|| Some(self.first.span()?.start + shift + self.period))
    }
}

impl Maintenance {
    fn includes(&self, node: &Name) -> bool {
        self.nodes.is_empty() || self.nodes.contains(node)
    }
}
