//! Requests that get one reply each. A call travels under its name, so adding one changes no frame.

mod access;
mod cluster;
mod federation;
mod jobs;
mod pipelines;
mod reservations;
mod steps;

use bytes::Bytes;
use rota_model::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Failure;
pub use access::*;
pub use cluster::*;
pub use federation::*;
pub use jobs::*;
pub use pipelines::*;
pub use reservations::*;
pub use steps::*;

pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub name: Name,
    pub body: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Response {
    pub id: u64,
    pub body: Result<Bytes, Failure>,
}

/// Declares calls. A field that the caller leaves out takes its default.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? } -> $reply:ty;)*) => {$(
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
use calls;
