//! From the name of a call on the wire to its type.

use bytes::Bytes;
use rota_protocol::calls::{self, Call};
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Document, Failure, failure};

use crate::manager::{Manager, Serve};

/// Answers an encoded call with an encoded reply.
pub(crate) async fn route(
    manager: &Manager,
    caller: &Caller,
    name: &str,
    body: Bytes,
) -> Result<Bytes, Failure> {
    macro_rules! routes {
        ($($call:ident)*) => {
            match name {
                $(calls::$call::NAME => Box::pin(answer::<calls::$call>(manager, caller, body)).await,)*
                _ => Err(failure!(Invalid, "this manager does not take the call {name:?}; upgrade it")),
            }
        };
    }
    // This is all that a router may ask in its own name.
    if caller.role == Role::Router {
        return routes! { Ping GetLoad ListNodes Events };
    }
    routes! {
        Submit SubmitPipeline GetJob LastJob ListJobs WaitForJob Why Control Retry Events Usage
        ListTasks ReadLog SendInput GetAllocation StartStep WaitForStep Tunnel
        CheckJob Reserve GetReservation ListReservations CancelReservation
        GetCommand
        AddSchedule ListSchedules ChangeSchedule
        Ping GetStatus GetLoad ListMembers ListNodes ChangeNode ListPools
        SetSafeMode ShowConfig ReloadConfig Shutdown
        Invite IssueToken ListCredentials RevokeCredential
    }
}

async fn answer<C: Serve>(
    manager: &Manager,
    caller: &Caller,
    body: Bytes,
) -> Result<Bytes, Failure> {
    let call = Document::<C>::from_bytes(body).read()?;
    manager.call_and_then(caller, call, |reply| Document::new(&reply).0).await
}
