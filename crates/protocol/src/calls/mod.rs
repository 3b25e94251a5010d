//! Requests that get one reply each. A call travels under its name, so adding one changes no frame.

mod access;
mod call;
mod changes;
mod cluster;
mod federation;
mod jobs;
mod live;
mod pipelines;
mod reservations;
mod steps;

pub use access::*;
pub use call::{Call, Request, Response, is_change};
pub use changes::*;
pub use cluster::*;
pub use federation::*;
pub use jobs::*;
pub use live::*;
pub use pipelines::*;
pub use reservations::*;
pub use steps::*;
