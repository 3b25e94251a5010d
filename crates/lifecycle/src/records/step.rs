//! What is remembered of steps.

use std::collections::BTreeSet;

use rota_model::step::StepView;
use rota_model::units::Milli;
use rota_model::view::{Reason, State};
use rota_model::{Name, TaskIndex, Timestamp};
use rota_protocol::step::{RankFailure, StepCursor, StepOutcome};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A step. It is stored soon after it starts, and again when it ends. See [`StepView`] and
/// [`StepOutcome`] for the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub key: Uuid,
    task: TaskIndex,
    attempt: u32,
    number: u32,
    name: String,
    state: State,
    reason: Option<Reason>,
    message: Option<String>,
    exit_code: Option<i32>,
    signalled: bool,
    nodes: Vec<Name>,
    ranks: u32,
    cpu_milli: u64,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    cpu_s: Option<f64>,
    max_rss_mib: Option<u64>,
    first_log: u32,
    failures: Vec<RankFailure>,
    is_silent: bool,
}

impl StepRecord {
    pub(crate) fn new(key: Uuid, StepOutcome { view, failures, is_silent }: StepOutcome) -> Self {
        Self {
            key,
            task: view.task,
            attempt: view.attempt,
            number: view.number,
            name: view.name,
            state: view.state,
            reason: view.reason,
            message: view.message,
            exit_code: view.exit_code,
            signalled: view.signalled,
            nodes: view.nodes,
            ranks: view.ranks,
            cpu_milli: view.cpus.0,
            started_at: view.started_at,
            finished_at: view.finished_at,
            cpu_s: view.cpu_s,
            max_rss_mib: view.max_rss_mib,
            first_log: view.first_log,
            failures,
            is_silent,
        }
    }

    pub fn cursor(&self) -> StepCursor {
        StepCursor { task: self.task, attempt: self.attempt, number: self.number }
    }

    pub fn into_outcome(self) -> StepOutcome {
        let view = StepView {
            task: self.task,
            attempt: self.attempt,
            number: self.number,
            name: self.name,
            state: self.state,
            reason: self.reason,
            message: self.message,
            exit_code: self.exit_code,
            signalled: self.signalled,
            nodes: self.nodes,
            ranks: self.ranks,
            cpus: Milli(self.cpu_milli),
            started_at: self.started_at,
            finished_at: self.finished_at,
            cpu_s: self.cpu_s,
            max_rss_mib: self.max_rss_mib,
            first_log: self.first_log,
        };
        StepOutcome { view, failures: self.failures, is_silent: self.is_silent }
    }
}

/// How far a running attempt has come with its steps. It is stored with each of their records, so
/// that the numbers go on after a restart, and no step ends twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTally {
    pub(crate) attempt: u32,
    pub(crate) next_number: u32,
    pub(crate) next_process: u32,
    /// The steps below the next number whose end is not stored.
    pub(crate) open: BTreeSet<u32>,
    /// What the latest step to run out of memory said.
    pub(crate) out_of_memory: Option<String>,
}
