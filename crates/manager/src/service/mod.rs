//! The calls that a client can make, whichever door it comes by, and who may make each.

mod access;
mod cluster;
mod jobs;
mod pipelines;
mod reservations;
mod steps;
mod submit;
mod tasks;
mod usage;

use bytes::Bytes;
use rota_protocol::PAGE_ROWS;
use rota_protocol::calls::{self, Call};
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Document, Failure, failure};

use crate::Cluster;

pub(crate) use jobs::find;
pub(crate) use pipelines::Chain;
pub(crate) use submit::{store, submitted_before};

pub trait Serve: Call {
    fn serve(
        self,
        cluster: &Cluster,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Reply, Failure>>;
}

pub(crate) async fn route(
    cluster: &Cluster,
    caller: &Caller,
    name: &str,
    body: Bytes,
) -> Result<Bytes, Failure> {
    macro_rules! routes {
        ($($call:ident)*) => {
            match name {
                $(calls::$call::NAME => Box::pin(answer::<calls::$call>(cluster, caller, body)).await,)*
                _ => Err(failure!(Invalid, "this manager does not take the call {name:?}; upgrade it")),
            }
        };
    }
    if caller.role == Role::Router {
        return routes! { Ping GetLoad ListNodes Events };
    }
    routes! {
        GetLoad ListMembers Tunnel SubmitPipeline AddSchedule ListSchedules ChangeSchedule
        Submit GetJob LastJob ListJobs WaitForJob Why ListTasks ReadLog SendInput Control Retry Events Usage
        Ping GetStatus ListNodes ChangeNode ListPools SetSafeMode ShowConfig ReloadConfig Shutdown
        Invite IssueToken ListCredentials RevokeCredential
        Reserve GetReservation ListReservations CancelReservation GetAllocation StartStep WaitForStep
    }
}

async fn answer<C: Serve>(
    cluster: &Cluster,
    caller: &Caller,
    body: Bytes,
) -> Result<Bytes, Failure> {
    let reply = Document::<C>::from_bytes(body).read()?.serve(cluster, caller).await?;
    Ok(Document::new(&reply).0)
}

fn admins_only(caller: &Caller) -> Result<(), Failure> {
    match caller.is_admin() {
        true => Ok(()),
        false => {
            Err(failure!(Forbidden, "only an admin may do this, and {} is not one", caller.user))
        }
    }
}

/// Keys are each user's own, and each `kind` has its own too.
pub(crate) fn key_digest(user: &str, kind: &str, key: &[u8]) -> blake3::Hash {
    blake3::hash(&[user.as_bytes(), b"\0", kind.as_bytes(), b"\0", key].concat())
}

/// Turns a user's idempotency key into the nonce of a reservation.
pub fn nonce(user: &str, key: &str) -> uuid::Uuid {
    uuid::Uuid::from_bytes(std::array::from_fn(|at| {
        key_digest(user, "reservation", key.as_bytes()).as_bytes()[at]
    }))
}
