//! What all calls have in common.

use bytes::Bytes;
use rota_model::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// The arguments of a request to the manager, tied to its name and the type of its reply.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// The calls that may change something, so that their caller must be told if an answer is lost.
#[rustfmt::skip]
const CHANGES: [&str; 26] = [
    "Submit", "SubmitPipeline", "Control", "ControlJobs", "UpdateJob", "Retry", "RetryTasks",
    "SendInput", "StartStep", "StartRanks", "ControlStep", "GiveBack", "ReleaseParts",
    "Reserve", "CancelReservation", "AddSchedule", "ChangeSchedule", "RunSchedule",
    "ChangeNode", "ReportFault", "SetSafeMode", "ReloadConfig", "Shutdown",
    "Invite", "IssueToken", "RevokeCredential",
];

pub fn is_change<C: Call>() -> bool {
    CHANGES.contains(&C::NAME)
}

/// The frame that carries a call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// Chosen by the caller, and repeated in the response. Responses may come in any order.
    pub id: u64,
    /// The call's [`Call::NAME`].
    pub name: Name,
    /// The call, as a [`Document`](crate::Document).
    pub body: Bytes,
}

/// The frame that answers a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Response {
    pub id: u64,
    /// The reply, as a [`Document`](crate::Document).
    pub body: Result<Bytes, Failure>,
}

/// Declares calls, each as `Name { fields } -> Reply;`. A field that the caller leaves out takes
/// its default.
macro_rules! calls {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? } -> $reply:ty;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type),* }

        impl $crate::calls::Call for $name {
            const NAME: &str = stringify!($name);
            type Reply = $reply;
        }
    )*};
}
pub(super) use calls;
