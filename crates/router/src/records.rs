//! What a router stores, beyond what any manager does.

use rota_federation::job::Spread;
use rota_manager::store::{Storage, keys};
use rota_model::{JobId, Name, ReservationId};
use rota_protocol::Failure;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) async fn read_spread(storage: &Storage, job: JobId) -> Result<Spread, Failure> {
    Ok(storage.get(spread_key(job)).await?.unwrap_or_default())
}

pub(crate) fn spread_key(job: JobId) -> Vec<u8> {
    keys::of_job(keys::SPREADS, job)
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
