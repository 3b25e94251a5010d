//! From a grant to a launch.

use std::time::Duration;

use rota_model::job::Warning;
use rota_model::step::Mpi;
use rota_model::view::Reason;
use rota_model::{Amount, GrantId, ProcessId};
use rota_protocol::agent::StopCause;
use rota_protocol::step::{Devices, MpiTag};

use super::attempt::{Attempt, Phase};
use super::gang::GangVariables;
use super::state::{BatchJob, PayloadState};
use super::units::{Unit, UnitState};
use crate::allocation::{Allocation, Program, Slot};
use crate::broker::Placement;
use crate::job::{Effect, PayloadRead, Rendezvous};
use crate::machine::World;

/// The mark is kept at least this far ahead of the launches, so that they seldom wait for it.
const MARK_LEAD: u32 = 64;
/// Between tries at reading the payload.
const READ_PAUSE: Duration = Duration::from_millis(500);

impl BatchJob {
    /// Starts a unit on each set of grants in hand, and gives back those that it has no use for.
    pub(super) fn dispatch(&mut self, world: &World, effects: &mut Vec<Effect>) {
        while self.may_start_units()
            && let Some(unit) = self.units.next_to_start()
        {
            self.resize_for(unit, effects);
            self.steer_retry(world, unit, effects);
            if self.demand.in_hand.is_empty() {
                return;
            }
            let needed_mark = self.units.tasks_of(unit).end;
            self.move_mark(world, needed_mark, effects);
            if matches!(self.payload, PayloadState::Unread) {
                self.payload = PayloadState::Reading;
                effects.push(Effect::ReadPayload);
            }
            let has_payload = matches!(self.payload, PayloadState::Read(_));
            if !has_payload || self.journal.stored_mark < needed_mark {
                return;
            }
            self.begin_attempt(world, unit, effects);
        }
        self.release_grants_in_hand(effects);
    }

    pub(super) fn payload_read(
        &mut self,
        world: &World,
        read: PayloadRead,
        effects: &mut Vec<Effect>,
    ) {
        match read {
            PayloadRead::Read(payload) => self.payload = PayloadState::Read(payload),
            PayloadRead::Unavailable => {
                self.payload = PayloadState::Postponed(world.now + READ_PAUSE)
            }
            PayloadRead::Lost(cause) => {
                self.job.progress.fail(Reason::LaunchFailed, cause);
                self.cancel_all(world, effects);
            }
        }
    }

    /// Launches are not stored one by one. Instead the job stores a mark ahead of them, and after
    /// a restart it looks for every unfinished task below that.
    fn move_mark(&mut self, world: &World, needed: u32, effects: &mut Vec<Effect>) {
        let busy = self.demand.in_hand.len() + self.units.active_count();
        let lead = MARK_LEAD.max(busy as u32);
        let total = self.job.record.tasks.count();
        let progress = &mut self.job.progress;
        if progress.mark >= needed.saturating_add(lead / 2).min(total) {
            return;
        }
        progress.mark = needed.saturating_add(lead).min(total);
        if progress.started_at.is_none() {
            progress.started_at = Some(world.wall);
            effects.push(Effect::Started(world.wall.since(self.job.record.submitted_at)));
        }
        self.journal.hurry();
    }

    fn begin_attempt(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        let grants = self.demand.in_hand.pop_front().expect("it has grants in hand");
        let first_grant = grants[0].grant;
        if let Some(avoidance) = &mut self.avoidance {
            avoidance.note_start(world.now);
        }
        let records = self.units.take(unit).expect("the unit is next to start").records;
        let resources = self.resources(self.demand.raised_memory_mib);
        let allocation = Allocation::new(records[0].status.attempt + 1, resources);
        let attempt = Attempt::new(Phase::Starting, allocation, world.wall);
        self.units.put(unit, Unit { state: UnitState::Active(Box::new(attempt)), records });
        for (placement, rank) in grants.into_iter().zip(0..) {
            self.add_grant(unit, rank, placement);
        }

        if self.job.record.spec.no_requeue {
            self.store_launch(world, unit);
            self.journal.then_launch(first_grant);
        } else {
            self.launch(unit, effects);
        }
    }

    /// Gives a rank its grant, and shows its task as running.
    pub(super) fn add_grant(&mut self, unit: u32, rank: u32, placement: Placement) {
        self.units.add_grant(unit, rank, placement);
        let attempt = self.units.attempt(unit).expect("the unit is active");
        let record = &self.job.record;
        // With `leader_only`, the other ranks are no tasks of their own, but their nodes are shown.
        if rank < record.tasks_per_unit() {
            self.journal.then_show_start(attempt.running_status(&self.job, unit, rank));
        } else if attempt.allocation.grants().len() == record.grants_per_unit() as usize {
            self.journal.then_show_start(attempt.running_status(&self.job, unit, 0));
        }
    }

    /// Shows what a task's hung launch waits for as the message of that task. It is not stored.
    pub(super) fn show_wait(&mut self, process: ProcessId, wait: Option<String>) {
        let Some((unit, rank)) = self.units.holder_of_grant(process.grant) else { return };
        let attempt = self.units.attempt(unit).expect("the holder of a grant is active");
        if process.step != 0 || rank >= self.job.record.tasks_per_unit() {
            return;
        }
        let mut status = attempt.running_status(&self.job, unit, rank);
        let node = status.node.as_deref().unwrap_or_default();
        status.message = wait.map(|wait| format!("on node {node}, it is waiting {wait}"));
        self.journal.then_show(status);
    }

    /// A task that must never start twice is stored as running before it is.
    fn store_launch(&mut self, world: &World, unit: u32) {
        for rank in 0..self.job.record.tasks_per_unit() {
            let attempt = self.units.attempt(unit).expect("the unit is active");
            let status = attempt.running_status(&self.job, unit, rank);
            let record = &mut self.units.records_mut(unit)[rank as usize];
            record.replace_status(status);
            record.epoch = world.epoch;
            self.journal.store(self.job.id, record);
        }
    }

    /// Launches an attempt that is starting. A gang first gets a free port on its first node.
    pub(super) fn launch(&mut self, unit: u32, effects: &mut Vec<Effect>) {
        if self.job.record.spec.gang.is_none() {
            return self.launch_ranks(unit, None, effects);
        }
        let attempt = self.units.attempt(unit).expect("the unit is active");
        let first = attempt.allocation.grant(0).expect("a new attempt has every rank");
        effects.push(Effect::FindPort(first.node.clone(), first.grant));
    }

    pub(super) fn port_found(
        &mut self,
        world: &World,
        first_grant: GrantId,
        rendezvous: Option<Rendezvous>,
        effects: &mut Vec<Effect>,
    ) {
        // The attempt may have been stopped meanwhile.
        let Some((unit, _)) = self.units.holder_of_grant(first_grant) else { return };
        match rendezvous {
            Some(rendezvous) => self.launch_ranks(unit, Some(rendezvous), effects),
            None => self.stop(world, unit, StopCause::Stale, effects),
        }
    }

    fn launch_ranks(
        &mut self,
        unit: u32,
        rendezvous: Option<Rendezvous>,
        effects: &mut Vec<Effect>,
    ) {
        let protocols = self.gang_protocols();
        let PayloadState::Read(payload) = &self.payload else {
            unreachable!("no attempt begins before the payload is read")
        };
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        assert_eq!(attempt.phase, Phase::Starting);
        attempt.phase = Phase::Running;
        attempt.ranks_started = self.job.record.grants_per_unit();

        let spec = &self.job.record.spec;
        let mut gang = rendezvous.map(|at| GangVariables::new(&attempt.allocation, at));
        let hosts = if spec.leader_only { attempt.allocation.hosts(&self.job) } else { Vec::new() };
        for rank in 0..attempt.ranks_started {
            let is_a_task = rank == 0 || !spec.leader_only;
            let mut invocation = payload.invocation(unit);
            if let Some(gang) = gang.as_mut().filter(|_| is_a_task) {
                invocation.variables.extend(gang.for_next_rank());
            }
            // The first grant on each node stands for all of them there.
            let pooled = spec.leader_only.then(|| {
                match hosts.binary_search_by_key(&rank, |host| host.member) {
                    Ok(position) => hosts[position].whole(),
                    Err(_) => (Amount::ZERO, Devices::default()),
                }
            });
            let mpi = (protocols != Mpi::None).then(|| MpiTag {
                protocols,
                task: self.job.index_at(unit),
                rank,
                size: attempt.ranks_started,
                user: self.job.record.user.clone(),
                ..MpiTag::default()
            });
            let program = Program {
                index: self.job.index_at(if is_a_task { unit + rank } else { unit }),
                command: is_a_task.then_some(invocation.command),
                entry: invocation.entry,
                variables: invocation.variables,
                time_limit: spec.shape.time_limit,
                warning: Warning::for_process(spec, false, Duration::ZERO),
                sole_task: self.job.record.tasks.count() == 1,
                ask: None,
                pooled,
                rank: None,
                mpi: mpi.map(Box::new),
            };
            attempt.allocation.launch(&self.job, Slot { step: 0, rank }, program, effects);
        }
    }
}
