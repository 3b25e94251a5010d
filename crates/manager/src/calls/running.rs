//! Calls that reach a task on its node: its output and input, its steps, and its ports.

use bytes::Bytes;
use rota_model::Name;
use rota_protocol::Failure;
use rota_protocol::agent::Exit;
use rota_protocol::calls::{GetAllocation, ReadLog, SendInput, StartStep, Tunnel, WaitForStep};
use rota_protocol::handshake::Caller;

use super::rights::LONGEST_POLL;
use crate::manager::{CallKind, Serve, Services};

impl Serve for ReadLog {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Bytes, Failure> {
        let job = services.own_job(caller, self.log.job).await?;
        services.backend.read_log(&job, self).await
    }
}

impl Serve for SendInput {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Option<usize>, Failure> {
        let job = services.own_job(caller, self.log.job).await?;
        services.backend.send_input(&job, self).await
    }
}

impl Serve for GetAllocation {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        self,
        services: &Services,
        caller: &Caller,
    ) -> Result<(u32, Vec<Name>), Failure> {
        let job = services.own_job(caller, self.job).await?;
        services.backend.allocation(&job, self).await
    }
}

impl Serve for StartStep {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        self.command.validate()?;
        let job = services.own_job(caller, self.job).await?;
        services.backend.start_step(&job, self).await
    }
}

impl Serve for WaitForStep {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        mut self,
        services: &Services,
        caller: &Caller,
    ) -> Result<Option<Exit>, Failure> {
        self.timeout = self.timeout.min(LONGEST_POLL);
        let job = services.own_job(caller, self.job).await?;
        services.backend.wait_for_step(&job, self).await
    }
}

impl Serve for Tunnel {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Option<Bytes>, Failure> {
        let job = services.own_job(caller, self.job).await?;
        services.backend.tunnel(&job, self).await
    }
}
