//! Calls about steps: further commands inside a running task's allocation, which never queue.

use std::time::Duration;

use bytes::Bytes;
use rota_model::job::Command;
use rota_model::{JobId, Name, TaskIndex};
use uuid::Uuid;

use super::call::calls;
use crate::agent::{Exit, TunnelStep};

calls! {
    /// Gives the number of a task's running attempt, and the node of each of its grants.
    GetAllocation { job: JobId, task: TaskIndex } -> (u32, Vec<Name>);

    /// Starts a command on one of a task's grants.
    StartStep {
        job: JobId,
        task: TaskIndex,
        /// Which of the grants, in the order of [`GetAllocation`].
        member: u32,
        /// The step's number, not 0. The caller picks it, so a start that is sent twice runs once.
        step: u32,
        command: Command,
    } -> ();

    /// Opens, uses or closes a connection to a port of the task's node. The caller makes up its id.
    Tunnel { job: JobId, task: TaskIndex, id: Uuid, step: TunnelStep } -> Option<Bytes>;

    /// Answers when a step has ended, or with `None` at the timeout.
    WaitForStep { job: JobId, task: TaskIndex, step: u32, timeout: Duration } -> Option<Exit>;
}
