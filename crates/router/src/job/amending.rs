//! Having members take a change to the parts of a job.

use std::sync::Arc;

use rota_federation::job::PartsChange;
use rota_model::view::State;
use rota_model::{JobId, Name};
use rota_protocol::Failure;
use rota_protocol::calls::{GetJob, UpdateJob};

use crate::members::Members;

/// Changes each part at its member. It makes a dry run at every member first, so that one which
/// refuses leaves all the parts as they were.
pub(super) async fn make(
    members: Arc<Members>,
    user: Name,
    wanted: PartsChange,
) -> Result<(), Failure> {
    let update = async |(member, job): &(Name, JobId), dry_run| {
        let client = &members.get(member)?.client;
        let call = UpdateJob { job: *job, change: wanted.change.clone(), dry_run };
        let Err(refusal) = client.call(Some(&user), call).await else { return Ok(()) };
        // A part that has ended needs no change.
        let state = client.call(Some(&user), GetJob { job: *job }).await.map(|part| part.state);
        if state.is_ok_and(State::is_finished) { Ok(()) } else { Err(refusal) }
    };
    for part in &wanted.parts {
        update(part, true).await?;
    }
    if wanted.dry_run {
        return Ok(());
    }
    for (place, part) in wanted.parts.iter().enumerate() {
        let mut outcome: Result<(), Failure> = update(part, false).await;
        if let Err(failure) = &mut outcome
            && place > 0
        {
            failure.message += "; other tasks have taken the change, so repeat it or undo it";
        }
        outcome?;
    }
    Ok(())
}
