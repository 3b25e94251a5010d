//! `rota update` at a router. Each member that has a part must take the change before the router does.

use std::sync::Arc;

use rota_lifecycle::job::Amendment;
use rota_manager::store::changes_for;
use rota_model::job::JobChange;
use rota_model::view::State;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::calls::{GetJob, UpdateJob};
use rota_protocol::{Failure, failure};

use super::state::RoutedJob;
use crate::client::MemberClient;
use crate::members::Members;

/// A change, and the parts that it must be made to.
pub(super) struct PartsChange {
    user: Name,
    change: JobChange,
    dry_run: bool,
    /// Each by its member, and its id there.
    parts: Vec<(Arc<MemberClient>, JobId)>,
}

impl RoutedJob {
    /// Checks an amendment, and says what the members must do about it.
    pub(super) fn change_of_parts(
        &self,
        amendment: &Amendment,
        members: &Members,
        now: Timestamp,
    ) -> Result<PartsChange, Failure> {
        let running = self.running.iter().map(|position| &self.open[position].status);
        let starts = running.filter_map(|status| Some((status.index, status.started_at?)));
        self.job.check_amendment(amendment, starts.min_by_key(|&(_, start)| start), now)?;

        // The router keeps the job to its `--max-running` itself.
        let change = JobChange { max_running: None, ..amendment.change() };
        let mut parts = Vec::new();
        for part in self.spread.parts.values().filter(|_| !change.is_empty()) {
            let Some(remote) = part.job else {
                let id = self.job.id;
                let member = &part.member;
                return Err(failure!(Unavailable, "job {id} is on its way to {member}; try again"));
            };
            parts.push((members.get(&part.member)?.client.clone(), remote));
        }
        let user = self.job.record.user.clone();
        Ok(PartsChange { user, change, dry_run: amendment.dry_run, parts })
    }

    /// Takes on an amendment that its parts have taken.
    pub(super) fn amend(&mut self, amendment: Amendment, now: Timestamp) {
        if amendment.dry_run || amendment.change().is_empty() {
            return;
        }
        if let Some(begin) = amendment.change().begin {
            self.parents.set_begin(Some(begin));
        }
        let write = self.job.amend(amendment, now);
        self.unsaved.changes.extend(changes_for([write]));
        // A member that refused the job as it was may take it now.
        self.refusals.clear();
        for tracker in self.trackers.values_mut() {
            tracker.is_stale = true;
        }
    }
}

impl PartsChange {
    /// Asks every member first, so that one which refuses leaves all the parts as they were.
    pub(super) async fn make(self) -> Result<(), Failure> {
        for (client, job) in &self.parts {
            self.update(client, *job, true).await?;
        }
        if self.dry_run {
            return Ok(());
        }
        for (place, (client, job)) in self.parts.iter().enumerate() {
            let mut outcome = self.update(client, *job, false).await;
            if let Err(failure) = &mut outcome
                && place > 0
            {
                failure.message += "; other tasks have taken the change, so repeat it or undo it";
            }
            outcome?;
        }
        Ok(())
    }

    async fn update(
        &self,
        client: &MemberClient,
        job: JobId,
        dry_run: bool,
    ) -> Result<(), Failure> {
        let user = Some(&self.user);
        let call = UpdateJob { job, change: self.change.clone(), dry_run };
        let Err(refusal) = client.call(user, call).await else { return Ok(()) };
        // A part that has ended needs no change.
        let state = client.call(user, GetJob { job }).await.map(|part| part.state);
        if state.is_ok_and(State::is_finished) { Ok(()) } else { Err(refusal) }
    }
}
