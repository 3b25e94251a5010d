//! What a router stores, beyond what any manager does.

use std::collections::BTreeMap;

use rota_manager::store::{Storage, keys};
use rota_model::{JobId, Name, ReservationId, TaskSet};
use rota_protocol::Failure;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Which members have a job's work. It is stored before any of that is sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Spread {
    /// The member that gets whatever cannot be split.
    pub(crate) home: Option<Name>,
    /// How many tasks each member has been given.
    pub(crate) handed: BTreeMap<Name, u64>,
    /// By the key under which each is submitted.
    pub(crate) parts: BTreeMap<Uuid, Part>,
    /// A framework's session at each member: its handle, and its id there.
    pub(crate) sessions: BTreeMap<Name, (Uuid, JobId)>,
}

impl Spread {
    pub(crate) async fn read(storage: &Storage, job: JobId) -> Result<Self, Failure> {
        Ok(storage.get(Self::key(job)).await?.unwrap_or_default())
    }

    pub(crate) fn key(job: JobId) -> Vec<u8> {
        keys::of_job(keys::SPREADS, job)
    }
}

/// Some of a job's tasks, which are a job of their own at a member.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) member: Name,
    pub(crate) tasks: TaskSet,
    /// Its id at the member. While that is unset, the member may or may not have it.
    pub(crate) job: Option<JobId>,
}

/// A part that was given up. It is cancelled when its member is next heard from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orphan {
    pub(crate) user: Name,
    pub(crate) pool: Option<Name>,
    pub(crate) key: Uuid,
}

/// Which member holds a reservation. It is stored before the request is sent, so that a repeat of
/// that goes to the same member.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RoutedReservation {
    pub(crate) user: Name,
    pub(crate) nonce: Uuid,
    pub(crate) member: Name,
    /// Its id at the member, once that has accepted it.
    pub(crate) remote: Option<ReservationId>,
}
