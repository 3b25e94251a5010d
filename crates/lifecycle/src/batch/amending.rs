//! `rota update` of a batch job.
//!
//! A new time limit for tasks that run goes first to the scheduler, which may refuse it, then to
//! the store, and last to their keepers. Any other change is stored at once.

use rota_model::{TaskIndex, Timestamp};
use rota_protocol::agent::Retime;
use rota_protocol::{Failure, failure};
use rota_scheduler::Retiming;

use super::state::BatchJob;
use crate::broker::SessionUpdate;
use crate::job::{Amendment, Effect};
use crate::machine::World;
use crate::node::ProcessOrder;
use crate::reply::Outcome;

impl BatchJob {
    pub(super) fn amend(
        &mut self,
        world: &World,
        amendment: Amendment,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        if let Err(refusal) = self.check_amendment(world, &amendment) {
            return effects.push(Effect::Answer(reply.with(Err(refusal))));
        }
        match amendment.change().time_limit {
            Some(time_limit) if self.units.active_count() > 0 => {
                let overrides_holds = amendment.by_admin;
                let retiming = Retiming { time_limit, overrides_holds, dry_run: amendment.dry_run };
                effects.push(Effect::Scheduler(SessionUpdate::Retime(retiming)));
                self.retiming = Some(Box::new((amendment, reply)));
            }
            _ => self.carry_out_amendment(world, amendment, reply, effects),
        }
    }

    /// Takes in the scheduler's answer about the new time limit.
    pub(super) fn retimed(
        &mut self,
        world: &World,
        outcome: Result<(), Failure>,
        effects: &mut Vec<Effect>,
    ) {
        let (amendment, reply) = *self.retiming.take().expect("it has asked");
        match outcome {
            Ok(()) => self.carry_out_amendment(world, amendment, reply, effects),
            Err(refusal) => effects.push(Effect::Answer(reply.with(Err(refusal)))),
        }
    }

    /// Answers an amendment that the job's end has overtaken.
    pub(super) fn abandon_retiming(&mut self) {
        if let Some(retiming) = self.retiming.take() {
            let refusal = failure!(Refused, "job {} has already ended", self.job.id);
            let (_, reply) = *retiming;
            self.journal.then_answer(reply.with(Err(refusal)));
        }
    }

    /// Tells the keepers of every running task of the job's time limit, once that is stored.
    pub(super) fn send_time_limits(&self, effects: &mut Vec<Effect>) {
        for unit in self.active_units() {
            let attempt = self.units.attempt(unit).expect("the unit is active");
            for (rank, _) in attempt.allocation.grants() {
                self.send_time_limit(unit, rank, effects);
            }
        }
    }

    /// Tells one rank's keeper of the job's time limit. A repeat does no harm.
    pub(super) fn send_time_limit(&self, unit: u32, rank: u32, effects: &mut Vec<Effect>) {
        let spec = &self.job.record.spec;
        let placement = self.units.attempt(unit).and_then(|attempt| attempt.allocation.grant(rank));
        if let (Some(time_limit), Some(placement)) = (spec.shape.time_limit, placement) {
            let warn_before = spec.warning.map(|warning| warning.before);
            let retime = Retime { grant: placement.grant, time_limit, warn_before };
            effects.push(Effect::Node(placement.node.clone(), ProcessOrder::Retime(retime)));
        }
    }

    fn check_amendment(&self, world: &World, amendment: &Amendment) -> Result<(), Failure> {
        let id = self.job.id;
        if self.retiming.is_some() {
            return Err(failure!(Unavailable, "job {id} is being changed already; try again"));
        }
        if !self.units.unaccounted().is_empty() {
            return Err(failure!(
                Unavailable,
                "job {id} may be running on a node that has not reported since the manager \
                 restarted; try again"
            ));
        }
        self.job.check_amendment(amendment, self.oldest_running(), world.wall)
    }

    fn carry_out_amendment(
        &mut self,
        world: &World,
        amendment: Amendment,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        let change = amendment.change();
        if amendment.dry_run || change.is_empty() {
            // The same change may be on its way to the store.
            return self.journal.then_answer(reply.with(Ok(())));
        }
        if change.resizes() {
            self.store_sizes_of_running_units();
        }
        let write = self.job.amend(amendment, world.wall);
        self.journal.store_record(write);
        self.journal.then_answer(reply.with(Ok(())));
        if change.needs_admission() {
            self.ask_afresh(effects);
        }
        let session = Box::new(self.job.session_spec(world));
        effects.push(Effect::Scheduler(SessionUpdate::Amend(session)));
        if change.begin.is_some() {
            self.change_parents(world, effects, |parents, _| parents.set_begin(change.begin));
        }
        if change.time_limit.is_some() {
            self.journal.then_send_time_limits();
            self.show_running_tasks();
        }
    }

    /// After a restart, a task that is found running must count with the size that it was given.
    fn store_sizes_of_running_units(&mut self) {
        for unit in self.active_units() {
            let attempt = self.units.attempt(unit).expect("the unit is active");
            let amount = attempt.allocation.resources.amount;
            let record = &mut self.units.records_mut(unit)[0];
            record.status.index = self.job.index_at(unit);
            record.running_with = Some(Box::new(amount));
            self.journal.store(self.job.id, record);
        }
    }

    fn show_running_tasks(&mut self) {
        for unit in self.active_units() {
            let attempt = self.units.attempt(unit).expect("the unit is active");
            for rank in 0..self.job.record.tasks_per_unit() {
                self.journal.then_show(attempt.running_status(&self.job, unit, rank));
            }
        }
    }

    fn oldest_running(&self) -> Option<(TaskIndex, Timestamp)> {
        let starts = self.active_units().into_iter().filter_map(|unit| {
            Some((self.job.index_at(unit), self.units.attempt(unit)?.started_at))
        });
        starts.min_by_key(|&(_, started_at)| started_at)
    }

    fn active_units(&self) -> Vec<u32> {
        self.units.active_within(0..self.job.record.tasks.count())
    }
}
