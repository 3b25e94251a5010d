//! `rota update` at a router. Each member that has a part must take the change before the router does.

use rota_lifecycle::Outcome;
use rota_lifecycle::job::Amendment;
use rota_model::Timestamp;
use rota_model::job::JobChange;
use rota_protocol::{Failure, failure};

use super::errands::PartsChange;
use super::messages::Effect;
use super::state::{RoutedJob, class_of};

impl RoutedJob {
    pub(super) fn begin_amending(
        &self,
        now: Timestamp,
        amendment: Box<Amendment>,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        effects.push(match self.change_of_parts(&amendment, now) {
            Ok(change) => Effect::ChangeParts(change, amendment, reply),
            Err(refusal) => Effect::Answer(reply.with(Err(refusal))),
        });
    }

    /// Checks an amendment, and says what the members must do about it.
    fn change_of_parts(
        &self,
        amendment: &Amendment,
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
            parts.push((part.member.clone(), remote));
        }
        Ok(PartsChange { change, dry_run: amendment.dry_run, parts })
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
        self.write(write);
        self.class = class_of(&self.job);
        // A member that refused the job as it was may take it now.
        self.refusals.clear();
        for tracker in self.trackers.values_mut() {
            tracker.is_stale = true;
        }
    }
}
