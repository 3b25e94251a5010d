//! Calls about steps: further commands inside a running task's allocation.

use std::time::Duration;

use bytes::Bytes;
use rota_model::job::Command;
use rota_model::step::StepSpec;
use rota_model::{JobId, Name, TaskIndex};
use uuid::Uuid;

use super::call::calls;
use crate::agent::{Exit, TunnelStep};
use crate::step::{
    MpiAnswer, MpiMessage, RankProgram, StepCursor, StepPage, StepPlan, StepProgress,
};

calls! {
    /// Gives the number of a task's running attempt, and the node of each of its grants.
    GetAllocation { job: JobId, task: TaskIndex } -> (u32, Vec<Name>);

    /// Starts a lone command on one of a task's grants, at once. It is not listed among the steps.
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

    /// Gives a step its number and its place, once the allocation has room for it. Answers with
    /// `None` at the timeout. The caller makes up the key, so a call that is sent twice begins one.
    BeginStep {
        job: JobId,
        task: TaskIndex,
        key: Uuid,
        spec: StepSpec,
        timeout: Duration,
    } -> Option<StepPlan>;

    /// Starts the ranks of a step that has just been begun. Otherwise it does nothing.
    StartRanks {
        job: JobId,
        task: TaskIndex,
        key: Uuid,
        commands: Vec<Command>,
        ranks: Vec<RankProgram>,
    } -> ();

    /// Answers when a step has ended, or at the timeout.
    WatchStep {
        job: JobId,
        task: TaskIndex,
        attempt: u32,
        step: u32,
        key: Uuid,
        /// Answer as soon as one rank has ended.
        until_first_exit: bool,
        timeout: Duration,
    } -> StepProgress;

    /// Sends a signal to each of a running step's ranks. With none, it stops the step.
    ControlStep { job: JobId, task: TaskIndex, step: u32, signal: Option<i32> } -> ();

    /// A page of a job's steps, by task, attempt and number.
    ListSteps { job: JobId, from: StepCursor } -> StepPage;

    /// From the MPI server of one node, about a step's world, or with no step, about a gang's.
    MeetWorld {
        job: JobId,
        task: TaskIndex,
        step: Option<u32>,
        node: Name,
        message: MpiMessage,
    } -> MpiAnswer;
}
