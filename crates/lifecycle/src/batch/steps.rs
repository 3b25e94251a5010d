//! Steps: further commands within a running attempt's allocation. They end when the attempt does.

use rota_model::TaskIndex;
use rota_model::job::Warning;

use super::attempt::Phase;
use super::state::BatchJob;
use crate::allocation::{Program, Slot};
use crate::job::{Effect, StepRequest};
use crate::machine::World;

impl BatchJob {
    pub(super) fn serve_step(
        &mut self,
        world: &World,
        index: TaskIndex,
        request: StepRequest,
        effects: &mut Vec<Effect>,
    ) {
        let position = self.job.record.tasks.position_of(index);
        let unit = position.map(|position| self.units.unit_of(position));
        let attempt = unit.and_then(|unit| self.units.attempt_mut(unit));
        let Some(attempt) = attempt.filter(|attempt| attempt.is_launched()) else {
            return effects.push(Effect::Answer(request.answer_not_running()));
        };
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
            StepRequest::Start { rank, step, command, reply } => {
                if attempt.phase != Phase::Running || allocation.grant(rank).is_none() {
                    return effects.push(Effect::Answer(reply.with(None)));
                }
                let elapsed = world.wall.since(attempt.started_at);
                let program = Program {
                    index,
                    command: Some(command),
                    warning: Warning::for_process(&self.job.record.spec, true, elapsed),
                    ..Program::default()
                };
                allocation.launch(&self.job, Slot { step, rank }, program, effects);
                effects.push(Effect::Answer(reply.with(Some(()))));
            }
        }
    }
}
