//! From the exits of a step's ranks, or the abort of an MPI world, to what is stored and told.

use rota_model::Name;
use rota_model::step::{Layout, Mpi};
use rota_protocol::agent::{Held, StopCause};
use rota_protocol::step::{MpiAnswer, MpiMessage, StepProgress};

use super::attempt::Phase;
use super::journal::Commit;
use super::state::BatchJob;
use super::units::{Unit, UnitState};
use crate::allocation::{Allocation, Slot};
use crate::job::Effect;
use crate::machine::World;
use crate::records::{StepRecord, Write};
use crate::reply::Reply;
use crate::step::{MpiWorld, Steps};

impl BatchJob {
    /// An active unit's allocation and its steps, which begin from what the store had of them.
    pub(super) fn steps_of(&mut self, unit: u32) -> (&mut Allocation, &mut Steps) {
        let task = self.job.index_at(unit);
        let Some(Unit { state: UnitState::Active(attempt), records }) = self.units.get_mut(unit)
        else {
            unreachable!("only an active unit has steps")
        };
        let number = attempt.allocation.attempt;
        let begin = || Box::new(Steps::new(task, number, records[0].steps.as_deref()));
        (&mut attempt.allocation, attempt.steps.get_or_insert_with(begin))
    }

    /// Whether a reported process may be adopted, as far as its step is concerned.
    pub(super) fn adopt_into_step(&mut self, unit: u32, slot: Slot, held: &Held) -> bool {
        let Some(tag) = held.tag.rank.as_deref().filter(|_| slot.step > 0) else { return true };
        self.steps_of(unit).1.adopt(tag, slot, held.started_at)
    }

    /// Takes the exit of a process that is not one of the task's own.
    pub(super) fn step_process_exited(
        &mut self,
        world: &World,
        unit: u32,
        slot: Slot,
        effects: &mut Vec<Effect>,
    ) {
        let (allocation, steps) = self.steps_of(unit);
        let Some((step, rank)) = steps.owner_of(slot) else { return };
        step.note_exit(rank, allocation.exit(slot).expect("it has just exited"));
        let number = step.view.number;
        self.review_step(world, unit, number, effects);
    }

    /// Ends a step whose ranks have ended, or stops one that cannot go on.
    pub(super) fn review_step(
        &mut self,
        world: &World,
        unit: u32,
        number: u32,
        effects: &mut Vec<Effect>,
    ) {
        let is_launched = self.units.attempt(unit).is_some_and(|attempt| attempt.is_launched());
        let (allocation, steps) = self.steps_of(unit);
        let step = steps.get_mut(number).expect("only an active step is reviewed");
        if is_launched {
            step.note_missing_ranks();
        }
        if step.is_over() {
            return self.end_step(world, unit, number, effects);
        }
        step.tell_of_first_exit(effects);
        if step.is_doomed() && !step.is_stopping {
            step.is_stopping = true;
            for (_, slot) in step.slots().filter(|&(_, slot)| allocation.exit(slot).is_none()) {
                allocation.stop(slot, StopCause::Gang, effects);
            }
        }
    }

    /// Ends a step, and tells its watchers at once. Keepers hold its exits until its end is stored,
    /// so a manager that restarts before that comes to the same outcome.
    fn end_step(&mut self, world: &World, unit: u32, number: u32, effects: &mut Vec<Effect>) {
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        let steps = attempt.steps.as_mut().expect("it has a step");
        let step = steps.remove(number);
        let outcome = step.outcome(&attempt.allocation, world.wall);
        // An attempt that is ending forgets all its processes together.
        if attempt.stop_cause().is_none() {
            for (_, slot) in step.slots() {
                let (node, process) = attempt.allocation.retire(slot);
                self.journal.then_forget(node, process);
            }
        }
        self.journal.store_step(unit, StepRecord::new(step.key, outcome.clone()));
        for watcher in step.watchers {
            let ended = StepProgress::Ended(Box::new(outcome.clone()));
            effects.push(Effect::Answer(watcher.reply.with(Some(ended))));
        }
        if let Some(mut mpi) = step.world {
            mpi.close(effects);
        }

        let steps = attempt.steps.as_mut().expect("it has had a step");
        steps.remember(step.key, outcome);
        if attempt.phase == Phase::Running {
            steps.serve_waiting(&attempt.allocation.hosts(&self.job), world.now, effects);
        } else {
            steps.refuse_waiting(effects);
        }
    }

    /// Ends whatever is left of steps, worlds and connections, once nothing of the attempt runs.
    pub(super) fn close_steps(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        let has_steps = self.units.attempt(unit).is_some_and(|attempt| attempt.steps.is_some());
        if !has_steps && self.units.records_mut(unit)[0].steps.is_none() {
            return;
        }
        let (_, steps) = self.steps_of(unit);
        steps.refuse_waiting(effects);
        for number in steps.numbers() {
            let (_, steps) = self.steps_of(unit);
            if steps.get_mut(number).is_some_and(|step| step.promise.is_some()) {
                steps.withdraw(number, effects);
            } else {
                self.end_step(world, unit, number, effects);
            }
        }
        let (_, steps) = self.steps_of(unit);
        effects.extend(steps.connections.drain(..).map(|ended| Effect::Answer(ended.with(()))));
        let out_of_memory = steps.out_of_memory().cloned();
        if let Some(mut mpi) = steps.gang_world.take() {
            mpi.close(effects);
            if let Some(abort) = mpi.abort() {
                self.units.attempt_mut(unit).expect("the unit is active").blame(abort);
            }
        }
        if let Some(cause) = out_of_memory {
            self.units.attempt_mut(unit).expect("the unit is active").explain_by_steps(cause);
        }
        self.units.records_mut(unit)[0].steps = None;
    }

    /// Takes a message from a node's MPI server, about a step's world or the gang's own.
    pub(super) fn meet_world(
        &mut self,
        world: &World,
        unit: u32,
        step: Option<u32>,
        (node, message): (&Name, MpiMessage),
        reply: Reply<Option<MpiAnswer>>,
        effects: &mut Vec<Effect>,
    ) {
        let is_a_world = self.gang_protocols() != Mpi::None;
        let is_join = matches!(message, MpiMessage::Join);
        let is_ending = self.units.attempt(unit).is_some_and(|it| it.stop_cause().is_some());
        let (allocation, steps) = self.steps_of(unit);
        // Ranks that are being stopped go without finalizing, and that is not their fault.
        if is_ending
            || step.is_some_and(|step| steps.get_mut(step).is_some_and(|it| it.is_stopping))
        {
            return effects.push(Effect::Answer(reply.with(None)));
        }
        let (mpi, slots): (_, Vec<_>) = match step.map(|number| steps.get_mut(number)) {
            Some(Some(step)) if step.promise.is_none() => {
                if step.world.is_none() {
                    step.world = Some(Box::new(MpiWorld::new(step.layout(allocation), &message)));
                }
                let slots = step.slots().filter(|_| is_join).collect();
                (step.world.as_mut().expect("it has just been made"), slots)
            }
            None if is_a_world => {
                let layout = || Layout::of(allocation.grants().map(|(_, grant)| &grant.node));
                let begin = || Box::new(MpiWorld::new(layout(), &message));
                let ranks = allocation.grants().filter(|_| is_join);
                let slots = ranks.map(|(rank, _)| (rank, Slot { step: 0, rank })).collect();
                (steps.gang_world.get_or_insert_with(begin), slots)
            }
            _ => return effects.push(Effect::Answer(reply.with(None))),
        };
        mpi.hear(node, message, reply, effects);
        for (rank, slot) in slots {
            if allocation.exit(slot).is_some() {
                mpi.note_end(rank);
            }
        }
        match step {
            Some(number) => self.review_step(world, unit, number, effects),
            None => self.review_gang_world(world, unit, effects),
        }
    }

    /// The MPI protocols that are served to the gang's own ranks.
    pub(super) fn gang_protocols(&self) -> Mpi {
        let spec = &self.job.record.spec;
        if spec.gang.is_some() && !spec.leader_only { spec.mpi } else { Mpi::None }
    }

    /// Notes the end of one of the gang's own ranks, if others may be waiting for it.
    pub(super) fn leave_gang_world(
        &mut self,
        world: &World,
        unit: u32,
        rank: u32,
        effects: &mut Vec<Effect>,
    ) {
        let running =
            self.units.attempt_mut(unit).filter(|attempt| attempt.phase == Phase::Running);
        if let Some(mpi) = running.and_then(|attempt| attempt.steps.as_mut()?.gang_world.as_mut()) {
            mpi.note_end(rank);
            self.review_gang_world(world, unit, effects);
        }
    }

    /// Gives the record of each unit whose steps have changed the tally that goes with them.
    pub(super) fn store_tallies(&mut self, commit: &mut Commit) {
        for unit in std::mem::take(&mut commit.units_with_steps) {
            let steps = self.units.attempt(unit).and_then(|attempt| attempt.steps.as_ref());
            let Some(tally) = steps.map(|steps| steps.tally()) else { continue };
            let record = &mut self.units.records_mut(unit)[0];
            record.status.index = self.job.index_at(unit);
            record.steps = Some(Box::new(tally));
            commit.writes.push(Write::Task(self.job.id, record.clone()));
        }
        let records = std::mem::take(&mut commit.steps).into_values();
        commit.writes.extend(records.map(|record| Write::Step(self.job.id, Box::new(record))));
    }

    /// Stops a gang whose world has been aborted. The rank at fault is blamed when it has exited.
    fn review_gang_world(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        let mpi = self.units.attempt(unit).and_then(|it| it.steps.as_ref()?.gang_world.as_ref());
        if mpi.is_some_and(|mpi| mpi.abort().is_some()) {
            self.stop(world, unit, StopCause::Gang, effects);
        }
    }
}
