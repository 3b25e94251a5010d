//! Where on the nodes a reservation lies. The planner decides and stores it; the scheduler keeps it.
//!
//! Times are milliseconds on the wall clock.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::reservation::Purpose;
use crate::{Name, Resources};

/// The nodes and times of one reservation. With a period, those of its first repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub user: Name,
    pub purpose: Purpose,
    pub period: Option<i64>,
    /// How long before each allotment other reservations must end, so that their tasks have time
    /// to stop.
    pub guard: i64,
    /// In the order of their starts. Maintenance has one, with no parts, for its time.
    pub allotments: Vec<Allotment>,
    /// Some of the reservation has no place on the nodes.
    pub is_partial: bool,
}

/// Containers of one size, on definite nodes, for one span of time.
///
/// In a deadline's reservation it holds one task or gang at a time. Otherwise it is all the gangs of
/// a stage that start together, and any jobs may share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allotment {
    pub start: i64,
    pub end: i64,
    /// The index of its stage in the request as it was last planned.
    pub stage: usize,
    /// In a deadline's reservation, the group of jobs that it is for.
    pub group: u32,
    /// The pool whose ceilings it counts against.
    pub pool: Option<Name>,
    pub container: Resources,
    pub gangs: u64,
    /// It has none while no nodes have been found for it.
    pub parts: Vec<Part>,
}

/// The containers of an [`Allotment`] that are on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub node: Name,
    pub count: u64,
    /// The thousandths that they take together of each of the node's GPU devices.
    pub devices: Vec<i32>,
}

impl Layout {
    /// When its last allotment ends.
    pub fn end(&self) -> Option<i64> {
        self.allotments.iter().map(|allotment| allotment.end).max()
    }
}

impl Allotment {
    pub fn span(&self) -> Range<i64> {
        self.start..self.end
    }

    /// How many containers it has.
    pub fn count(&self) -> u64 {
        self.parts.iter().map(|part| part.count).sum()
    }
}
