//! The state of each unit that has not ended, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use rota_model::GrantId;
use rota_model::ask::AskId;

use super::attempt::{Attempt, Phase};
use crate::broker::Placement;
use crate::job::{Backlog, Gate, Job, ParentNews, Unstarted};
use crate::records::TaskRecord;

/// A unit that has started at least once, or may have, and has not ended for good.
pub(super) struct Unit {
    pub(super) state: UnitState,
    /// One for each of its tasks. They differ only in what they say of the last attempt.
    pub(super) records: Vec<TaskRecord>,
}

/// Where a unit is in its life.
///
/// ```text
/// unstarted ──▶ Active ──▶ ended
///               ▲ ▲  │
///     Unknown ──┘ │  ▼
///        └────▶ Ready ◀── Storing
/// ```
pub(super) enum UnitState {
    /// It waits for grants, to run again.
    Ready,
    /// It holds grants.
    Active(Box<Attempt>),
    /// The end of its last attempt is on its way to the store. Only then may it run again.
    Storing,
    /// It may be running on a node that has not reported since the restart.
    Unknown,
}

/// All of a job's units that have not ended.
///
/// A unit changes its state by being taken out and put back, which keeps the indexes true.
pub(super) struct Units {
    tasks_per_unit: u32,
    unstarted: Unstarted,
    open: BTreeMap<u32, Unit>,
    ready: BTreeSet<u32>,
    /// Those that are unknown, or only partly found.
    unaccounted: BTreeSet<u32>,
    active: usize,
    /// With `--after-each`, it knows which of the ready and the unstarted may start.
    gate: Option<Box<Gate>>,
    /// The unit and the rank that hold each grant.
    by_grant: HashMap<GrantId, (u32, u32)>,
    /// The unit that holds the grant which answers each ask.
    by_ask: HashMap<AskId, u32>,
}

impl Units {
    pub(super) fn new(backlog: Backlog, tasks_per_unit: u32) -> Self {
        let Backlog { unstarted, open: mut records, is_idle, gate } = backlog;
        let mut units = Self {
            tasks_per_unit,
            unstarted,
            open: BTreeMap::new(),
            ready: BTreeSet::new(),
            unaccounted: BTreeSet::new(),
            active: 0,
            gate,
            by_grant: HashMap::default(),
            by_ask: HashMap::default(),
        };
        while let Some(&position) = records.keys().next() {
            let unit = units.unit_of(position);
            let take_record = |task| records.remove(&task).unwrap_or_default();
            let records = units.tasks_of(unit).map(take_record).collect();
            let state = if is_idle { UnitState::Ready } else { UnitState::Unknown };
            units.put(unit, Unit { state, records });
        }
        units
    }

    pub(super) fn unit_of(&self, position: u32) -> u32 {
        position - position % self.tasks_per_unit
    }

    pub(super) fn tasks_of(&self, unit: u32) -> Range<u32> {
        unit..unit + self.tasks_per_unit
    }

    /// Whether all of the job's `tasks` are yet to start, and none waits for a task of a parent.
    pub(super) fn are_untouched(&self, tasks: u32) -> bool {
        self.unstarted.count() == u64::from(tasks) && self.open.is_empty() && self.gate.is_none()
    }

    /// How many units could start now.
    pub(super) fn startable(&self) -> u64 {
        if let Some(gate) = &self.gate {
            return gate.startable().len() as u64;
        }
        self.ready.len() as u64 + self.unstarted.count() / u64::from(self.tasks_per_unit)
    }

    /// The unit that starts next: one that runs again, or else a fresh one.
    pub(super) fn next_to_start(&self) -> Option<u32> {
        match &self.gate {
            Some(gate) => gate.startable().first().copied(),
            None => self.ready.first().copied().or(self.unstarted.first()),
        }
    }

    /// A unit that waits, and has used none of its retries.
    pub(super) fn next_without_retries(&self) -> Option<u32> {
        let has_all = |unit: &u32| self.open[unit].records[0].retries_used == 0;
        self.unstarted.first().or_else(|| self.ready().find(has_all))
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = u32> {
        let may_start = |&unit: &u32| self.gate.as_ref().is_none_or(|gate| gate.lets_pass(unit));
        self.ready.iter().copied().filter(may_start)
    }

    pub(super) fn gate(&self) -> Option<&Gate> {
        self.gate.as_deref()
    }

    /// Takes in news of a parent that the job waits for task by task.
    pub(super) fn hear_of_parent(&mut self, news: &ParentNews, job: &mut Job) {
        let Some(gate) = &mut self.gate else { return };
        let is_waiting = |unit| self.ready.contains(&unit) || self.unstarted.contains(unit);
        gate.hear(news, &job.record, &mut job.progress, is_waiting);
        self.gate.take_if(|gate| gate.is_open());
    }

    /// Whether nothing runs, and the gate lets nothing start.
    pub(super) fn is_held_back(&self) -> bool {
        self.gate.is_some() && self.active == 0 && self.startable() == 0
    }

    /// Whether the gate will never let another unit start.
    pub(super) fn can_never_start(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_shut_for_good())
            && !self.open.values().any(|unit| matches!(unit.state, UnitState::Storing))
    }

    pub(super) fn unaccounted(&self) -> &BTreeSet<u32> {
        &self.unaccounted
    }

    pub(super) fn active_count(&self) -> usize {
        self.active
    }

    /// The units in the range that hold grants.
    pub(super) fn active_within(&self, range: Range<u32>) -> Vec<u32> {
        let is_active = |(_, unit): &(&u32, &Unit)| matches!(unit.state, UnitState::Active(_));
        self.open.range(range).filter(is_active).map(|(&unit, _)| unit).collect()
    }

    /// Every task before this position has ended for good.
    pub(super) fn ended_below(&self) -> u32 {
        let boundary = self.unstarted.boundary();
        self.open.keys().next().map_or(boundary, |&first| first.min(boundary))
    }

    pub(super) fn get(&self, unit: u32) -> Option<&Unit> {
        self.open.get(&unit)
    }

    /// Its state must stay the same, but for what [`Self::attempt_mut`] allows.
    pub(super) fn get_mut(&mut self, unit: u32) -> Option<&mut Unit> {
        self.open.get_mut(&unit)
    }

    /// What `--retry-mem` has raised the unit's memory to.
    pub(super) fn raised_memory_mib(&self, unit: u32) -> Option<u64> {
        self.open.get(&unit)?.records[0].raised_memory_mib
    }

    pub(super) fn records_mut(&mut self, unit: u32) -> &mut [TaskRecord] {
        &mut self.open.get_mut(&unit).expect("the unit is open").records
    }

    pub(super) fn attempt(&self, unit: u32) -> Option<&Attempt> {
        match &self.open.get(&unit)?.state {
            UnitState::Active(attempt) => Some(attempt),
            _ => None,
        }
    }

    /// Grants are added with [`Self::add_grant`], and `PartlyFound` is left with [`Self::account_for`].
    pub(super) fn attempt_mut(&mut self, unit: u32) -> Option<&mut Attempt> {
        match &mut self.open.get_mut(&unit)?.state {
            UnitState::Active(attempt) => Some(attempt),
            _ => None,
        }
    }

    /// The unit and the rank that hold a grant.
    pub(super) fn holder_of_grant(&self, grant: GrantId) -> Option<(u32, u32)> {
        self.by_grant.get(&grant).copied()
    }

    pub(super) fn holder_of_ask(&self, ask: AskId) -> Option<u32> {
        self.by_ask.get(&ask).copied()
    }

    /// Takes a unit out, to be put back in another state or to end. `None` if it has ended.
    ///
    /// A unit that has never started comes out as ready, with blank records.
    pub(super) fn take(&mut self, unit: u32) -> Option<Unit> {
        if let Some(gate) = &mut self.gate {
            gate.note_not_waiting(unit);
        }
        let Some(taken) = self.open.remove(&unit) else { return self.take_unstarted(unit) };
        self.ready.remove(&unit);
        self.unaccounted.remove(&unit);
        if let UnitState::Active(attempt) = &taken.state {
            self.active -= 1;
            for (_, placement) in attempt.allocation.grants() {
                self.by_grant.remove(&placement.grant);
                self.by_ask.remove(&placement.ask);
            }
        }
        Some(taken)
    }

    /// An attempt must go in without grants.
    pub(super) fn put(&mut self, unit: u32, value: Unit) {
        match &value.state {
            UnitState::Ready => {
                self.ready.insert(unit);
                if let Some(gate) = &mut self.gate {
                    gate.note_waiting(unit);
                }
            }
            UnitState::Active(attempt) => {
                self.active += 1;
                if matches!(attempt.phase, Phase::PartlyFound { .. }) {
                    self.unaccounted.insert(unit);
                }
            }
            UnitState::Storing => {}
            UnitState::Unknown => {
                self.unaccounted.insert(unit);
            }
        }
        let earlier = self.open.insert(unit, value);
        assert!(earlier.is_none(), "unit {unit} was put back without being taken out");
    }

    /// Makes a unit that is storing, or unknown, wait for grants.
    pub(super) fn make_ready(&mut self, unit: u32) {
        let Unit { records, .. } = self.take(unit).expect("the unit is open");
        self.put(unit, Unit { state: UnitState::Ready, records });
    }

    pub(super) fn add_grant(&mut self, unit: u32, rank: u32, placement: Placement) {
        self.by_grant.insert(placement.grant, (unit, rank));
        self.by_ask.insert(placement.ask, unit);
        let attempt = self.attempt_mut(unit).expect("only an active unit gets a grant");
        attempt.allocation.add_grant(rank, placement);
    }

    /// Ends the search for the ranks of an attempt that was partly found.
    pub(super) fn account_for(&mut self, unit: u32) {
        self.unaccounted.remove(&unit);
        let attempt = self.attempt_mut(unit).expect("the unit is partly found");
        attempt.phase = attempt.stop_cause().map_or(Phase::Running, Phase::Stopping);
    }

    /// How many tasks have not ended.
    pub(super) fn tasks_left(&self) -> u64 {
        self.unstarted.count() + self.open.len() as u64 * u64::from(self.tasks_per_unit)
    }

    pub(super) fn check_invariants(&self) {
        let mut ready = BTreeSet::new();
        let mut unaccounted = BTreeSet::new();
        let mut active = 0;
        let mut grants = 0;
        for (&unit, Unit { state, records }) in &self.open {
            assert!(!self.unstarted.contains(unit), "unit {unit} is both open and unstarted");
            assert_eq!(records.len(), self.tasks_per_unit as usize);
            assert!(records.iter().all(|record| !record.status.state.is_finished()));
            match state {
                UnitState::Ready => {
                    ready.insert(unit);
                }
                UnitState::Storing => {}
                UnitState::Unknown => {
                    unaccounted.insert(unit);
                }
                UnitState::Active(attempt) => {
                    active += 1;
                    attempt.allocation.check_invariants();
                    if let Some(steps) = &attempt.steps {
                        steps.check_invariants();
                    }
                    assert!(!attempt.is_over(), "unit {unit} holds grants for nothing");
                    if matches!(attempt.phase, Phase::PartlyFound { .. }) {
                        unaccounted.insert(unit);
                    }
                    for (rank, placement) in attempt.allocation.grants() {
                        assert_eq!(self.holder_of_grant(placement.grant), Some((unit, rank)));
                        assert_eq!(self.holder_of_ask(placement.ask), Some(unit));
                        grants += 1;
                    }
                }
            }
        }
        for &unit in self.gate.iter().flat_map(|gate| gate.startable()) {
            assert!(ready.contains(&unit) || self.unstarted.contains(unit), "{unit} does not wait");
        }
        assert_eq!(ready, self.ready);
        assert_eq!(unaccounted, self.unaccounted);
        assert_eq!(active, self.active);
        assert_eq!(grants, self.by_grant.len());
        assert_eq!(grants, self.by_ask.len());
    }

    fn take_unstarted(&mut self, unit: u32) -> Option<Unit> {
        let mut records = Vec::with_capacity(self.tasks_per_unit as usize);
        for position in self.tasks_of(unit) {
            if !self.unstarted.remove(position) {
                return None;
            }
            records.push(TaskRecord::default());
        }
        Some(Unit { state: UnitState::Ready, records })
    }
}
