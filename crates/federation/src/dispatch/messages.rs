//! What jobs tell the dispatcher, and what it tells them to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::config::Config;
use rota_model::job::Priority;
use rota_model::view::Reason;
use rota_model::{JobId, Moment, Name};
use rota_protocol::calls::WorkClass;

use crate::{Member, Places, Tally};

/// The router's members and settings as they are now.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub now: Moment,
    pub config: &'a Config,
    /// A member keeps its index for as long as the router runs. Headroom is free memory.
    pub members: &'a [Member],
    pub places: &'a Places,
}

/// All that the dispatcher must know of one job. Its counts are of units: tasks, or whole gangs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub class: Arc<WorkClass>,
    pub priority: Priority,
    pub prefer: Vec<Name>,
    pub max_running: Option<u32>,
    /// It is one task or one gang, and so cannot be split.
    pub is_one_unit: bool,
    /// How many units are free to start, and are at no member.
    pub unassigned: u64,
    pub tallies: BTreeMap<Name, Tally>,
    pub home: Option<Name>,
    pub booking: Option<Booking>,
    /// Why it was last told that it waits, or why its parts do.
    pub reason: Option<Reason>,
    pub refused_by: BTreeSet<Name>,
    /// Some of its units are being taken back.
    pub is_moving: bool,
    /// How many orders it has carried out. If it has been given more, this standing is out of date.
    pub orders_obeyed: u64,
}

impl Standing {
    /// How many units are at members, and have not ended.
    pub(super) fn open(&self) -> u64 {
        self.tallies.values().map(|tally| tally.open).sum()
    }

    pub(super) fn ended(&self) -> u64 {
        self.tallies.values().map(|tally| tally.handed - tally.open).sum()
    }

    pub(super) fn tally(&self, member: &Name) -> Tally {
        self.tallies.get(member).copied().unwrap_or_default()
    }
}

/// The member that holds a job's reservation.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    pub member: Name,
    /// The reservation only backs a deadline, so the job may start sooner, and anywhere.
    pub is_for_deadline: bool,
}

/// What a job is told to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Make a part of so many units.
    HandOut { member: Name, units: u64, home: Name },
    /// Take back up to so many units that have not started, and make a part of them.
    Move { from: Name, to: Name, units: u64 },
    /// None of its units can go out for now.
    Wait(Reason),
    /// Every member that could have it has refused it.
    Fail,
}

/// Something that the dispatcher's driver must do.
#[derive(Debug)]
pub enum Effect {
    Order(JobId, Order),
    /// Ask the member with this index for its room for each class, and call `Dispatcher::measured`.
    Measure(usize, Vec<Arc<WorkClass>>),
}
