//! The effects of a batch job's machine and of a framework's.

use std::time::Duration;

use rota_model::view::{JobView, TaskView};
use rota_model::{GrantId, Name};
use rota_protocol::session::ToFramework;

use crate::broker::SessionUpdate;
use crate::node::ProcessOrder;
use crate::records::Write;
use crate::reply::{Answer, Link};

/// Something that a job's driver must do.
pub enum Effect {
    Scheduler(SessionUpdate),
    Node(Name, ProcessOrder),
    /// Store these, trying until that succeeds, and then give `Input::Committed`.
    Commit(Vec<Write>),
    /// Show the job and these of its tasks. Every result in them has been stored.
    Publish(Box<JobView>, Vec<TaskView>),
    /// Give `Input::PayloadRead`.
    ReadPayload,
    /// Have a node read the job's list, and give `Message::Listed`.
    ReadList,
    /// Ask the node for a free port, and give `Input::PortFound` with the same grant.
    FindPort(Name, GrantId),
    /// The job has its first grant, after waiting this long.
    Started(Duration),
    Push(Link<ToFramework>, ToFramework),
    Answer(Answer),
}
