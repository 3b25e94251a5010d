//! The call that gives a job's command back to the one who submitted it.

use rota_lifecycle::job::PayloadRead;
use rota_model::job::Command;
use rota_protocol::calls::GetCommand;
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use crate::manager::{CallKind, Serve, Services};

impl Serve for GetCommand {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Command, Failure> {
        let id = self.job;
        // Its variables may hold secrets, so not even an admin is given it.
        if services.job(id).await?.user != caller.user {
            return Err(failure!(Forbidden, "only the owner of job {id} may read its command"));
        }
        let job = services.storage.job(id).await?;
        match services.storage.payload(&job).await {
            PayloadRead::Read(payload) => payload.command.read(),
            PayloadRead::Unavailable => Err(failure!(Unavailable, "the store cannot be read now")),
            PayloadRead::Lost(cause) => Err(failure!(NotFound, "job {id}: {cause}")),
        }
    }
}
