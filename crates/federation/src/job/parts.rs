//! Carrying out the dispatcher's orders, and telling it how the job stands.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::view::Reason;
use rota_model::{Name, TaskSet};
use uuid::Uuid;

use super::records::Part;
use super::state::{RoutedJob, TakeBack, Tracker};
use crate::Tally;
use crate::dispatch::{Booking, Order, Standing};

impl RoutedJob {
    pub(super) fn obey(&mut self, order: Order) {
        self.orders_obeyed += 1;
        match order {
            Order::HandOut { member, units, home } => {
                self.spread.home = Some(home);
                self.make_part(&member, units * self.tasks_per_unit());
            }
            Order::Move { from, to, mut units } => {
                let tasks_per_unit = self.tasks_per_unit();
                for (key, tracker) in &mut self.trackers {
                    let taken = units.min(tracker.waiting.div_ceil(tasks_per_unit));
                    if self.spread.parts[key].member == from && taken > 0 {
                        tracker.ask_back(taken, Some(to.clone()));
                        units -= taken;
                    }
                }
            }
            Order::Wait(reason) => self.waiting_reason = Some(reason),
            Order::Fail => {
                let causes: Vec<&str> = self.refusals.values().map(String::as_str).collect();
                // It may have been changed since, so that the refusals no longer stand.
                if !causes.is_empty() {
                    self.job.progress.fail(Reason::LaunchFailed, causes.join("; "));
                }
            }
        }
    }

    /// Makes a part of up to so many tasks, unless the job may start none now.
    pub(super) fn make_part(&mut self, member: &Name, tasks: u64) {
        if !self.may_hand_out() {
            return;
        }
        let open: BTreeSet<u32> = (0..tasks).map_while(|_| self.assign_next()).collect();
        let indexes = open.iter().map(|&position| self.job.index_at(position));
        let (Some(tasks), Some(last)) = (TaskSet::of(indexes), open.last()) else { return };
        self.job.progress.mark = self.job.progress.mark.max(last + 1);
        *self.spread.handed.entry(member.clone()).or_default() += open.len() as u64;
        let key = Uuid::from_u128(self.rng.u128(..));
        let part = Part { member: member.clone(), tasks, job: None, taken_back: BTreeSet::new() };
        self.spread.parts.insert(key, part);
        self.trackers.insert(key, Tracker::new(open));
        self.waiting_reason = None;
    }

    pub(super) fn standing(&self) -> Standing {
        let in_units = |tasks: u64| tasks.div_ceil(self.tasks_per_unit());
        let may_hand_out = self.may_hand_out();
        let mut tallies = BTreeMap::<Name, Tally>::new();
        for (key, part) in &self.spread.parts {
            let tracker = &self.trackers[key];
            let tally = tallies.entry(part.member.clone()).or_default();
            tally.open += in_units(tracker.open.len() as u64);
            tally.waiting += if may_hand_out { in_units(tracker.waiting) } else { 0 };
        }
        for (member, &handed) in &self.spread.handed {
            tallies.entry(member.clone()).or_default().handed = in_units(handed);
        }
        let record = &self.job.record;
        let is_for_deadline = record.spec.deadline.is_some();
        let booking = |(member, _): &(Name, _)| Booking { member: member.clone(), is_for_deadline };
        Standing {
            class: self.class.clone(),
            priority: record.spec.priority,
            prefer: record.spec.prefer.clone(),
            max_running: record.spec.max_running,
            is_one_unit: record.is_one_unit(),
            unassigned: if may_hand_out { in_units(self.tasks_to_assign()) } else { 0 },
            tallies,
            home: self.spread.home.clone(),
            booking: self.reserved.as_ref().map(booking),
            reason: self.waiting_reason,
            refused_by: self.refusals.keys().cloned().collect(),
            is_moving: self.trackers.values().any(|tracker| tracker.take_back.is_some()),
            orders_obeyed: self.orders_obeyed,
        }
    }

    fn may_hand_out(&self) -> bool {
        self.job.blocked_by(&self.parents).is_none() && !self.job.progress.cancelling
    }

    fn tasks_per_unit(&self) -> u64 {
        let record = &self.job.record;
        if record.tasks_are_ranks() { record.tasks.count().into() } else { 1 }
    }
}

impl Tracker {
    /// Has the next sync ask for units back, unless an earlier request is not answered yet.
    pub(super) fn ask_back(&mut self, units: u64, to: Option<Name>) {
        self.take_back.get_or_insert(TakeBack { units, to, is_asked: false });
        self.is_stale = true;
    }
}
