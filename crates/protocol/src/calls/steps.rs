//! A step is a further command inside a running task's allocation. It never queues.

use std::time::Duration;

use rota_model::job::Command;
use rota_model::{JobId, Name, TaskIndex};

use crate::agent::{Exit, TunnelStep};

super::calls! {
    /// The running attempt's number, and the node of each of its grants.
    GetAllocation { job: JobId, task: TaskIndex } -> (u32, Vec<Name>);
    StartStep {
        job: JobId,
        task: TaskIndex,
        /// Which of the grants.
        member: u32,
        /// Not 0. The caller picks it, so that a start whose reply was lost runs once.
        step: u32,
        command: Command,
    } -> ();
    /// One step on a connection to a port of the task's node. The caller makes up its id.
    Tunnel { job: JobId, task: TaskIndex, id: uuid::Uuid, step: TunnelStep } -> Option<bytes::Bytes>;
    /// `None` at the timeout.
    WaitForStep { job: JobId, task: TaskIndex, step: u32, timeout: Duration } -> Option<Exit>;
}
