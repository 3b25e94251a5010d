//! Calls about steps, and about the MPI worlds of steps and gangs.

use rota_lifecycle::job::StepRequest;
use rota_model::limits;
use rota_model::view::{Reason, State};
use rota_protocol::calls::{BeginStep, ControlStep, ListSteps, MeetWorld, StartRanks, WatchStep};
use rota_protocol::handshake::Caller;
use rota_protocol::step::{MpiAnswer, RankProgram, StepPage, StepPlan, StepProgress};
use rota_protocol::{Failure, failure};

use super::rights::LONGEST_POLL;
use crate::manager::{CallKind, Serve, Services};

/// Keepers send the standard signals, and no real-time ones.
const LAST_SIGNAL: i32 = 31;

impl Serve for BeginStep {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        mut self,
        services: &Services,
        caller: &Caller,
    ) -> Result<Option<StepPlan>, Failure> {
        self.spec.validate()?;
        self.timeout = self.timeout.min(LONGEST_POLL);
        let job = services.own_job(caller, self.job).await?;
        services.backend.steps().begin_step(&job, self).await
    }
}

impl Serve for StartRanks {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        for command in &self.commands {
            command.validate()?;
        }
        for rank in &self.ranks {
            check_program(rank, self.commands.len())?;
        }
        let job = services.own_job(caller, self.job).await?;
        services.backend.steps().start_ranks(&job, self).await
    }
}

fn check_program(rank: &RankProgram, commands: usize) -> Result<(), Failure> {
    if rank.command as usize >= commands {
        return Err(failure!(Invalid, "a rank has command {}, of {commands}", rank.command));
    }
    let is_fit =
        |(name, value): &(String, String)| !name.contains(['\0', '=']) && !value.contains('\0');
    let bytes: usize =
        rank.variables.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    if bytes > limits::ENVIRONMENT_BYTES || !rank.variables.iter().all(is_fit) {
        return Err(failure!(Invalid, "a rank's variables are too large, or hold a NUL byte"));
    }
    Ok(())
}

impl Serve for WatchStep {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        mut self,
        services: &Services,
        caller: &Caller,
    ) -> Result<StepProgress, Failure> {
        self.timeout = self.timeout.min(LONGEST_POLL);
        let job = services.own_job(caller, self.job).await?;
        services.backend.steps().watch_step(&job, self).await
    }
}

impl Serve for ControlStep {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        if let Some(signal) = self.signal.filter(|signal| !(1..=LAST_SIGNAL).contains(signal)) {
            return Err(failure!(Invalid, "{signal} is no signal that can be sent"));
        }
        let job = services.own_job(caller, self.job).await?;
        services.backend.steps().control_step(&job, self).await
    }
}

impl Serve for ListSteps {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<StepPage, Failure> {
        let job = services.job(self.job).await?;
        let mut page = services.backend.steps().list_steps(&job, self).await?;
        for step in &mut page.steps {
            // Its end was never heard of, since its nodes went away while the manager was down.
            if job.state.is_finished() && !step.state.is_finished() {
                step.state = State::Failed;
                step.reason = Some(Reason::NodeLost);
            }
            // A message may name its owner's paths.
            if job.user != caller.user && !caller.is_admin() {
                step.message = None;
            }
        }
        Ok(page)
    }
}

impl Serve for MeetWorld {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<MpiAnswer, Failure> {
        let MeetWorld { job, task, step, node, message } = self;
        services.own_job(caller, job).await?;
        let tasks = services.running_tasks()?;
        let answer = tasks.ask(job, task, |reply| StepRequest::Meet { step, node, message, reply });
        tokio::time::timeout(LONGEST_POLL, answer).await.unwrap_or(Ok(MpiAnswer::Waiting))
    }
}
