//! From the name of a call on the wire to its type.

use bytes::Bytes;
use rota_model::{limits, text};
use rota_protocol::allocation::SOCKET_VARIABLE;
use rota_protocol::calls::{self, Call};
use rota_protocol::handshake::{Basis, Caller, Role};
use rota_protocol::{Document, Failure, failure};

use crate::manager::{CallKind, Manager, Serve};
use crate::pacing::{self, work};

/// What is left of a frame beside a response's own fields.
const LONGEST_REPLY: usize = limits::FRAME_BYTES - 64;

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
                _ => {
                    let name = text::cut_message(name.to_owned());
                    let refusal = failure!(Invalid, "this manager does not take the call {name:?}; upgrade it");
                    refuse(manager, caller, &body, refusal).await
                }
            }
        };
    }
    // A task may not make these calls, since each gives its user access that outlasts the task.
    if matches!(caller.basis, Basis::Task { .. })
        && [
            calls::IssueToken::NAME,
            calls::AddSchedule::NAME,
            calls::ChangeSchedule::NAME,
            calls::RunSchedule::NAME,
        ]
        .contains(&name)
    {
        return Err(failure!(
            Forbidden,
            "a task cannot make tokens or schedules through its own socket; do this outside the job, or unset {SOCKET_VARIABLE} and log in"
        ));
    }
    // This is all that a router may ask in its own name.
    if caller.role == Role::Router {
        return routes! { Ping GetLoad GetRoom ReleaseParts ListNodes ListPools MeasureNode ListProviders Events };
    }
    routes! {
        Submit SubmitPipeline GetJob LastJob ListJobs WaitForJob Why Control Retry Events Usage UsageOverTime
        ListTasks ReadLog SendInput GetAllocation StartStep WaitForStep Tunnel
        BeginStep StartRanks WatchStep ControlStep ListSteps MeetWorld
        CheckJob Reserve GetReservation ListReservations CancelReservation
        GetCommand GiveBack
        MeasureNode ListUse GetEfficiency
        DescribeJob GetJobGraph ListFailures UpdateJob RetryTasks ControlJobs PreviewJob PreviewPipeline
        AddSchedule ListSchedules GetSchedule RunSchedule ChangeSchedule
        Ping GetStatus GetLoad ListMembers ListNodes ChangeNode ReportFault ListPools ListProviders
        SetSafeMode ShowConfig ReloadConfig Shutdown
        Invite IssueToken ListCredentials RevokeCredential
    }
}

async fn answer<C: Serve>(
    manager: &Manager,
    caller: &Caller,
    body: Bytes,
) -> Result<Bytes, Failure> {
    debug_assert_eq!(matches!(C::KIND, CallKind::Change), calls::is_change::<C>(), "{}", C::NAME);
    let call = match Document::<C>::from_bytes(body.clone()).read() {
        Ok(call) => call,
        Err(refusal) => return refuse(manager, caller, &body, refusal).await,
    };
    let reply = manager.call_and_then(caller, call, |reply| Document::new(&reply).0).await?;
    // A reply that fits in no frame would end the connection without a word.
    if reply.len() > LONGEST_REPLY {
        return Err(failure!(Refused, "the answer is too large to send; ask for less at a time"));
    }
    Ok(reply)
}

/// Refuses a call that cannot be read, after pacing its caller as for any other.
async fn refuse(
    manager: &Manager,
    caller: &Caller,
    body: &Bytes,
    refusal: Failure,
) -> Result<Bytes, Failure> {
    pacing::wait(manager.0.pacing.charge(caller, || work::CALL + work::of_bytes(body.len()))).await;
    Err(refusal)
}
