//! How many grants a job asks for, and of what size.
//!
//! With `--retry-mem`, a task that ran out of memory needs a larger grant than the job's other
//! tasks. The job asks for one size at a time: that of the unit which is to start next.

use rota_model::ask::{AskId, RevokeReason};
use rota_model::view::State;
use rota_protocol::agent::StopCause;
use rota_scheduler::Request;

use super::attempt::Phase;
use super::avoidance::{Avoidance, node_of_failure};
use super::state::BatchJob;
use crate::broker::{Placement, SessionUpdate};
use crate::job::Effect;
use crate::machine::World;
use crate::trust;

/// The most units of one raised size that are asked for at once.
const RAISED_AT_ONCE: usize = 64;

impl BatchJob {
    pub(super) fn granted(&mut self, placements: Vec<Placement>, effects: &mut Vec<Effect>) {
        if self.demand.withdrawals > 0 {
            return release(&placements, effects);
        }
        for grants in placements.chunks(self.job.record.grants_per_unit() as usize) {
            self.demand.asked = self.demand.asked.strict_sub(1);
            self.demand.in_hand.push_back(grants.to_vec());
        }
    }

    pub(super) fn revoked(
        &mut self,
        world: &World,
        ask: AskId,
        reason: RevokeReason,
        effects: &mut Vec<Effect>,
    ) {
        let Some(unit) = self.units.holder_of_ask(ask) else {
            let in_hand = &mut self.demand.in_hand;
            let found = in_hand.iter().position(|grants| grants.iter().any(|one| one.ask == ask));
            if let Some(grants) = found.and_then(|found| in_hand.remove(found)) {
                release(&grants, effects);
            }
            return;
        };
        let is_starting =
            self.units.attempt(unit).is_some_and(|attempt| attempt.phase == Phase::Starting);
        if reason == RevokeReason::Preempted {
            self.stop(world, unit, StopCause::Preempted, effects);
        } else if is_starting {
            self.stop(world, unit, StopCause::Stale, effects);
        }
        // Otherwise its node is lost, and reports the processes as such.
    }

    /// Asks for what it could use and has not asked for, or withdraws if it can use nothing.
    pub(super) fn adjust_demand(&mut self, effects: &mut Vec<Effect>) {
        let mut wanted = 0;
        if self.may_start_units() {
            let startable = self.units.startable().min(self.units_of_the_present_size());
            // A cancelled task can leave more grants in hand than there is work for.
            wanted = startable.saturating_sub(self.demand.in_hand.len() as u64);
        }
        if wanted > self.demand.asked {
            let request = Box::new(self.request(self.demand.raised_memory_mib));
            let more = wanted - self.demand.asked;
            let avoid = self.avoidance.as_deref().map(Avoidance::nodes).unwrap_or_default();
            effects.push(Effect::Scheduler(SessionUpdate::Want { request, units: more, avoid }));
            self.demand.asked = wanted;
        } else if wanted == 0 {
            self.withdraw(effects);
        }
    }

    /// Changes the size that it asks for, if the unit needs another. The grants in hand then go.
    pub(super) fn resize_for(&mut self, unit: u32, effects: &mut Vec<Effect>) {
        let needed = self.units.raised_memory_mib(unit);
        if needed == self.demand.raised_memory_mib {
            return;
        }
        self.demand.raised_memory_mib = needed;
        self.ask_afresh(effects);
        if let Some(memory_mib) = needed {
            let mut spec = Box::new(self.job.record.spec.clone());
            spec.shape.resources.amount.memory_mib = memory_mib;
            spec.wait_for_node = false;
            let check = SessionUpdate::CheckMemory(self.job.record.owner(), spec);
            effects.push(Effect::Scheduler(check));
        }
    }

    /// Gives back the grants in hand, if the first is on the node where the unit has just failed.
    pub(super) fn steer_retry(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        let spec = &self.job.record.spec;
        let failed_on =
            self.units.get(unit).and_then(|unit| node_of_failure(&unit.records[0].status));
        if spec.gang.is_some()
            || spec.reservation.is_some()
            || (failed_on.is_none() && self.avoidance.is_none())
        {
            return;
        }
        let offered = self.demand.in_hand.front().map(|grants| &grants[0].node);
        if self.avoidance.get_or_insert_default().consider(world.now, failed_on, offered) {
            self.ask_afresh(effects);
        }
    }

    /// Drops what it has asked for and has in hand, since it now needs something else.
    pub(super) fn ask_afresh(&mut self, effects: &mut Vec<Effect>) {
        self.withdraw(effects);
        self.release_grants_in_hand(effects);
    }

    /// Fails the units that wait for more memory than they can ever have.
    pub(super) fn memory_refused(&mut self, memory_mib: u64, cause: &str) {
        let is_refused = |&unit: &u32| self.units.raised_memory_mib(unit) == Some(memory_mib);
        let refused: Vec<u32> = self.units.ready().filter(is_refused).collect();
        for unit in refused {
            let mut records = self.units.take(unit).expect("the unit is ready").records;
            for record in &mut records {
                let status = &mut record.status;
                let last_failure = status.message.take().unwrap_or_default();
                let message = format!("{last_failure}; it cannot have more: {cause}");
                self.job.note_failure(unit, status.reason, status.exit_code, Some(&message));
                status.state = State::Failed;
                status.message = Some(message);
            }
            self.store_results(unit, records);
        }
    }

    pub(super) fn release_grants_in_hand(&mut self, effects: &mut Vec<Effect>) {
        if !self.demand.in_hand.is_empty() {
            let unused = std::mem::take(&mut self.demand.in_hand);
            release(unused.iter().flatten(), effects);
        }
    }

    /// What it asks for each unit. This is not kept, since a waiting job should hold little.
    pub(super) fn request(&self, raised_memory_mib: Option<u64>) -> Request {
        let spec = &self.job.record.spec;
        let mut shape = spec.shape.clone();
        shape.resources = self.resources(raised_memory_mib);
        trust::restrict_shape(&mut shape, &self.job.record);
        Request {
            shape,
            gang: spec.gang,
            prefer: spec.prefer.clone(),
            exclude: spec.exclude.clone(),
        }
    }

    fn withdraw(&mut self, effects: &mut Vec<Effect>) {
        if self.demand.asked > 0 {
            self.demand.asked = 0;
            self.demand.withdrawals += 1;
            effects.push(Effect::Scheduler(SessionUpdate::Withdraw));
        }
    }

    /// How many of the next units the size that it asks for is good for.
    fn units_of_the_present_size(&self) -> u64 {
        let size = self.demand.raised_memory_mib;
        if size.is_none() {
            return u64::MAX;
        }
        let next = self.units.ready().take(RAISED_AT_ONCE);
        next.take_while(|&unit| self.units.raised_memory_mib(unit) == size).count() as u64
    }
}

/// Gives grants back to the scheduler.
pub(super) fn release<'a>(
    grants: impl IntoIterator<Item = &'a Placement>,
    effects: &mut Vec<Effect>,
) {
    let asks = grants.into_iter().map(|placement| placement.ask).collect();
    effects.push(Effect::Scheduler(SessionUpdate::Release(asks)));
}
