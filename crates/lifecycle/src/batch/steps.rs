//! What can be asked of a running attempt: steps, lone commands, and connections from its tasks.
//! They all end when the attempt does.

use rota_model::TaskIndex;
use rota_model::job::{Command, Warning};
use rota_model::step::Mpi;
use rota_protocol::Document;
use rota_protocol::agent::StopCause;
use rota_protocol::step::{Devices, MpiTag, RankProgram, StepProgress};
use uuid::Uuid;

use super::attempt::Phase;
use super::state::BatchJob;
use crate::allocation::{Program, Slot};
use crate::job::{Effect, StepRequest};
use crate::machine::World;
use crate::step::{RoomRequest, Watcher};

impl BatchJob {
    pub(super) fn serve_step(
        &mut self,
        world: &World,
        index: TaskIndex,
        request: StepRequest,
        effects: &mut Vec<Effect>,
    ) {
        if let StepRequest::Stored(reply) = request {
            let due_now = self.journal.answer_after_the_last(reply.with(()));
            return effects.extend(due_now.map(Effect::Answer));
        }
        let position = self.job.record.tasks.position_of(index);
        let unit = position.map(|position| self.units.unit_of(position));
        let is_launched = |&unit: &u32| self.units.attempt(unit).is_some_and(|it| it.is_launched());
        let Some(unit) = unit.filter(is_launched) else {
            return effects.push(Effect::Answer(request.answer_not_running()));
        };
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        let allocation = &mut attempt.allocation;
        match request {
            StepRequest::Describe(reply) => {
                let nodes = allocation.grants().map(|(_, grant)| grant.node.clone()).collect();
                effects.push(Effect::Answer(reply.with(Some((allocation.attempt, nodes)))));
            }
            // Step 0 is the task's own command.
            StepRequest::Start { step: 0, .. } | StepRequest::Wait { step: 0, .. } => {
                effects.push(Effect::Answer(request.answer_not_running()));
            }
            StepRequest::Wait { step, reply } => allocation.wait_for_step(step, reply, effects),
            // A start whose answer was lost is sent again.
            StepRequest::Start { step, reply, .. } if allocation.has_step(step) => {
                effects.push(Effect::Answer(reply.with(Some(()))));
            }
            StepRequest::Start { .. } | StepRequest::Begin { .. }
                if attempt.phase != Phase::Running =>
            {
                effects.push(Effect::Answer(request.answer_not_running()));
            }
            StepRequest::Start { rank, step, command, reply } => {
                let slot = Slot { step, rank };
                let started = self.start_lone_command(world, unit, index, slot, command, effects);
                effects.push(Effect::Answer(reply.with(started)));
            }
            StepRequest::Begin { key, spec, reply } => {
                let hosts = allocation.hosts(&self.job);
                let wanted = RoomRequest { key, spec: *spec, reply };
                self.steps_of(unit).1.request_room(wanted, &hosts, world.now, effects);
            }
            StepRequest::StartRanks { key, commands, ranks, reply } => {
                self.start_ranks(world, unit, key, &commands, ranks, effects);
                effects.push(Effect::Answer(reply.with(Some(()))));
            }
            StepRequest::Watch { key, until_first_exit, reply } => {
                self.watch_step(world, unit, key, Watcher { until_first_exit, reply }, effects);
            }
            StepRequest::Control { step, signal, reply } => {
                let done = self.control_step(unit, step, signal, effects);
                effects.push(Effect::Answer(reply.with(done)));
            }
            StepRequest::Meet { step, node, message, reply } => {
                self.meet_world(world, unit, step, (&node, message), reply, effects);
            }
            StepRequest::Connect { attempt, node, ended, reply }
                if allocation.attempt == attempt
                    && allocation.grants().any(|(_, grant)| grant.node == node) =>
            {
                let connections = &mut self.steps_of(unit).1.connections;
                connections.retain(|connection| !connection.is_abandoned());
                connections.push(ended);
                effects.push(Effect::Answer(reply.with(Some(self.job.record.owner()))));
            }
            StepRequest::Connect { .. } | StepRequest::Stored(_) => {
                effects.push(Effect::Answer(request.answer_not_running()));
            }
        }
    }

    /// Gives `None` if the allocation has no such rank.
    fn start_lone_command(
        &mut self,
        world: &World,
        unit: u32,
        index: TaskIndex,
        mut slot: Slot,
        command: Document<Command>,
        effects: &mut Vec<Effect>,
    ) -> Option<()> {
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        let node = &attempt.allocation.grant(slot.rank)?.node;
        let elapsed = world.wall.since(attempt.started_at);
        let mut program = Program {
            index,
            command: Some(command),
            warning: Warning::for_process(&self.job.record.spec, true, elapsed),
            ..Program::default()
        };
        if self.job.record.spec.leader_only {
            let hosts = attempt.allocation.hosts(&self.job);
            let host = hosts.iter().find(|host| host.node == *node)?;
            slot.rank = host.member;
            program.pooled = Some(host.whole());
        }
        attempt.allocation.launch(&self.job, slot, program, effects);
        Some(())
    }

    fn start_ranks(
        &mut self,
        world: &World,
        unit: u32,
        key: Uuid,
        commands: &[Document<Command>],
        programs: Vec<RankProgram>,
        effects: &mut Vec<Effect>,
    ) {
        self.steps_of(unit);
        let task = self.job.index_at(unit);
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        let steps = attempt.steps.as_mut().expect("it has just been given steps");
        let Some(number) = steps.number_of(key) else { return };
        let step = steps.get_mut(number).expect("a key leads to an active step");
        let Some(promise) = step.promise.take() else { return };
        let allocation = &mut attempt.allocation;
        let hosts = allocation.hosts(&self.job);
        // A lone command may have drawn the number of one of its processes.
        let can_start = attempt.phase == Phase::Running
            && programs.len() == step.view.ranks as usize
            && !step.slots().any(|(_, slot)| allocation.has_step(slot.step));
        if !can_start {
            steps.withdraw(number, effects);
            return steps.serve_waiting(&hosts, world.now, effects);
        }

        step.view.started_at = Some(world.wall);
        let spec = &promise.spec;
        let elapsed = world.wall.since(attempt.started_at);
        for ((rank, slot), own) in step.slots().zip(programs) {
            let host = hosts.binary_search_by_key(&slot.rank, |host| host.member);
            let host = &hosts[host.expect("a step is placed on hosts")];
            let visible = promise.plan.gpus[rank as usize];
            let mpi = (spec.mpi != Mpi::None).then(|| MpiTag {
                protocols: spec.mpi,
                step: Some(number),
                task,
                rank,
                size: spec.ranks,
                user: self.job.record.user.clone(),
                port: 0,
            });
            let program = Program {
                index: task,
                command: Some(commands[own.command as usize].clone()),
                variables: own.variables,
                time_limit: spec.time_limit,
                warning: Warning::for_process(&self.job.record.spec, true, elapsed),
                pooled: Some((host.amount, Devices { allocation: host.gpus, visible })),
                rank: Some(Box::new(step.tag(rank))),
                mpi: mpi.map(Box::new),
                ..Program::default()
            };
            allocation.launch(&self.job, slot, program, effects);
        }
        self.journal.store_step(unit, step.record());
    }

    fn watch_step(
        &mut self,
        world: &World,
        unit: u32,
        key: Uuid,
        watcher: Watcher,
        effects: &mut Vec<Effect>,
    ) {
        let (_, steps) = self.steps_of(unit);
        let Some(number) = steps.number_of(key) else {
            let outcome = steps.recent_outcome(key).cloned().map(Box::new);
            let progress = outcome.map_or(StepProgress::NotBegun, StepProgress::Ended);
            return effects.push(Effect::Answer(watcher.reply.with(Some(progress))));
        };
        let step = steps.get_mut(number).expect("a key leads to an active step");
        step.watchers.retain(|watcher| !watcher.reply.is_abandoned());
        step.watchers.push(watcher);
        self.review_step(world, unit, number, effects);
    }

    /// Gives `None` if no such step runs.
    fn control_step(
        &mut self,
        unit: u32,
        number: u32,
        signal: Option<i32>,
        effects: &mut Vec<Effect>,
    ) -> Option<()> {
        let (allocation, steps) = self.steps_of(unit);
        let step = steps.get_mut(number).filter(|step| step.promise.is_none())?;
        for (_, slot) in step.slots().filter(|&(_, slot)| allocation.exit(slot).is_none()) {
            match signal {
                Some(signal) => allocation.signal_one(slot, signal, effects),
                None => allocation.stop(slot, StopCause::Cancelled, effects),
            }
        }
        step.is_stopping |= signal.is_none();
        Some(())
    }
}
