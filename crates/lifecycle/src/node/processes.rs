//! The processes on a node, from launch to exit.

use rota_model::{ProcessId, text};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Launch, Order, Retime, StopCause};

use super::messages::{Effect, ProcessOrder};
use super::state::{Node, Phase, Process, ProcessState};
use crate::machine::World;

impl Node {
    /// The exit of a launch that no node took, because its grant crossed the node's loss on the way.
    pub fn refuse_launch(launch: &Launch) -> (ProcessId, Box<Exit>) {
        let exit = Exit { stopped: Some(StopCause::Stale), ..Exit::default() };
        (launch.tag.process, Box::new(exit))
    }

    pub(super) fn take_order(&mut self, order: ProcessOrder, effects: &mut Vec<Effect>) {
        match order {
            ProcessOrder::Launch(launch) if self.record.is_gone() || !self.stale.is_empty() => {
                let (process, exit) = Self::refuse_launch(&launch);
                effects.push(Effect::Exited(launch.tag.job, process, exit));
            }
            ProcessOrder::Launch(launch) => {
                let document = Document::new(&*launch);
                self.send_order(Order::Launch(document.clone()), effects);
                let state = ProcessState::Running { launch: Some(document), stop: None };
                self.processes.insert(
                    launch.tag.process,
                    Process { job: launch.tag.job, state, retime: None },
                );
            }
            ProcessOrder::Stop(process, cause) => {
                let state = self.processes.get_mut(&process).map(|known| &mut known.state);
                if let Some(ProcessState::Running { stop, .. }) = state {
                    stop.get_or_insert(cause);
                    self.send_order(Order::Stop(process, cause), effects);
                }
            }
            ProcessOrder::Signal(process, signal) => {
                self.send_order(Order::Signal(process, signal), effects);
            }
            ProcessOrder::Retime(retime) => {
                let task = ProcessId { grant: retime.grant, step: 0 };
                if let Some(known) = self.processes.get_mut(&task) {
                    known.retime = Some(Box::new(retime));
                }
                self.send_retime(&retime, effects);
            }
            ProcessOrder::Forget(mut processes) => {
                // The others were lost with the node. If they come back, they are stale.
                processes.retain(|process| self.processes.contains_key(process));
                for process in &processes {
                    self.processes.remove(process);
                }
                self.send_order(Order::Forget(processes), effects);
            }
        }
    }

    /// An older keeper would drop its connection at an order that it cannot read.
    pub(super) fn send_retime(&self, retime: &Retime, effects: &mut Vec<Effect>) {
        if self.record.spec.labels.contains_key(Retime::OFFER) {
            self.send_order(Order::Retime(Document::new(retime)), effects);
        }
    }

    pub(super) fn exited(
        &mut self,
        world: &World,
        process: ProcessId,
        mut exit: Exit,
        effects: &mut Vec<Effect>,
    ) {
        if self.stale.remove(&process) {
            self.send_order(Order::Forget(vec![process]), effects);
            if self.stale.is_empty() {
                self.publish(world, effects);
            }
            return;
        }
        // An exit is reported again by each join, until it is forgotten.
        let Some(known) = self.processes.get_mut(&process) else { return };
        if matches!(known.state, ProcessState::Exited) {
            return;
        }
        known.state = ProcessState::Exited;
        let job = known.job;

        exit.message = exit.message.map(text::cut_message);
        self.weigh_exit(world, &exit, effects);
        if matches!(self.phase, Phase::Evicting { .. }) && exit.stopped == Some(StopCause::Stale) {
            exit.message = Some(format!("node {} was banned", self.name()));
        }
        effects.push(Effect::Exited(job, process, Box::new(exit)));
    }

    /// Tells each job that its processes here are lost, and forgets them.
    pub(super) fn lose_processes(&mut self, effects: &mut Vec<Effect>) {
        for (process, known) in std::mem::take(&mut self.processes) {
            if matches!(known.state, ProcessState::Running { .. }) {
                effects.push(Effect::Exited(known.job, process, Box::new(self.lost_exit())));
            }
        }
    }

    pub(super) fn lost_exit(&self) -> Exit {
        let message = format!("node {}, or its keeper, was lost", self.name());
        Exit { lost: true, message: Some(message), ..Exit::default() }
    }

    /// The processes of jobs that have not exited.
    pub(super) fn running(&self) -> impl Iterator<Item = ProcessId> {
        let is_running = |(_, known): &(&ProcessId, &Process)| {
            matches!(known.state, ProcessState::Running { .. })
        };
        self.processes.iter().filter(is_running).map(|(&process, _)| process)
    }
}
