//! Further commands on a running attempt's grants. They end when it does.

use actix::prelude::*;
use rota_model::job::{Command, Warning};
use rota_model::{Name, ProcessId, TaskIndex};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Launch, Tag};

use super::Session;
use crate::cluster::Reply;
use crate::node::ToNode;
use crate::session::attempt::Step;

/// The reply is dropped if the task is not running.
pub(crate) enum StepRequest {
    Allocation(Reply<(u32, Vec<Name>)>),
    Start { member: u32, step: u32, command: Document<Command>, reply: Reply<()> },
    Wait(u32, Reply<Exit>),
}

impl Session {
    pub(super) fn serve_step(
        &mut self,
        index: TaskIndex,
        request: StepRequest,
        ctx: &mut Context<Self>,
    ) -> Option<()> {
        let position = self.turn_of(self.job.record.tasks.position_of(index)?).start;
        let is_whole = !self.driver.backlog.unknown.contains(&position);
        let attempt = self
            .driver
            .attempts
            .get_mut(&position)
            .filter(|attempt| attempt.launched && is_whole)?;
        match request {
            StepRequest::Allocation(reply) => reply.send((
                attempt.number,
                attempt.members.values().map(|it| it.placement.node.clone()).collect(),
            )),
            StepRequest::Wait(step, reply) => {
                let step = attempt.steps.get_mut(&step)?;
                step.waiting.retain(|reply| !reply.is_closed());
                match &step.exit {
                    Some(exit) => reply.send(exit.clone()),
                    None => step.waiting.push(reply),
                }
            }
            StepRequest::Start { step, reply, .. } if attempt.steps.contains_key(&step) => {
                reply.send(())
            }
            StepRequest::Start { member, step, command, reply } => {
                let placement = &attempt
                    .members
                    .get(&member)
                    .filter(|_| step > 0 && attempt.stopping.is_none())?
                    .placement;
                let (job, spec, process) =
                    (&self.job, &self.job.record.spec, ProcessId { grant: placement.grant, step });
                let elapsed = job.cluster.clock.wall().since(attempt.started_at);
                let launch = Launch {
                    tag: Tag {
                        process,
                        job: job.id,
                        index,
                        attempt: attempt.number,
                        member,
                        gpus: placement.gpus.0,
                        ask: None,
                    },
                    user: job.record.user.clone(),
                    command: Some(command),
                    entry: None,
                    variables: Vec::new(),
                    amount: spec.shape.resources.amount,
                    time_limit: None,
                    warning: Warning::for_process(spec, true, elapsed),
                    sole_task: false,
                    snapshot: job.record.snapshot,
                    copy: None,
                };
                job.tell_node(
                    &placement.node,
                    ToNode::Launch(process, Document::new(&launch), ctx.address().recipient()),
                );
                attempt.steps.insert(step, Step::new(process, placement.node.clone()));
                self.driver.steps.insert(process, position);
                reply.send(());
            }
        }
        Some(())
    }

    pub(super) fn step_exited(&mut self, process: ProcessId, exit: Exit) -> Option<()> {
        let position = self.driver.steps.remove(&process)?;
        let step = self.driver.attempts.get_mut(&position)?.steps.get_mut(&process.step)?;
        step.waiting.drain(..).for_each(|reply| reply.send(exit.clone()));
        step.exit = Some(exit);
        self.conclude_if_over(position);
        Some(())
    }
}
