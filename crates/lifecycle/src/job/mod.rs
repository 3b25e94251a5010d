//! What every kind of job has, and the inputs and effects of the machines that run them.

mod amendment;
mod backlog;
mod effect;
mod gate;
mod input;
mod listing;
mod machine;
mod message;
mod news;
mod parents;
mod payload;
mod summary;

pub use amendment::Amendment;
pub use backlog::{Backlog, BacklogReader, Unstarted};
pub use effect::Effect;
pub use gate::Gate;
pub use input::{Input, PayloadRead, Rendezvous};
pub use listing::Listing;
pub use machine::JobMachine;
pub use message::{Message, Request, StepRequest};
pub use news::ParentNews;
pub use parents::Parents;
pub use payload::Payload;
pub use summary::{Job, LiveJob};
