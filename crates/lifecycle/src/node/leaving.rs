//! How a transient node leaves, and is forgotten.

use rota_model::{Moment, ProcessId};
use rota_protocol::agent::{KeptOutput, Stay, ToAgent};
use rota_protocol::{Document, failure};
use rota_scheduler::Lifespan;

use super::messages::Effect;
use super::state::{AfterCommit, Node, Phase};
use crate::broker::NodeUpdate;
use crate::machine::World;
use crate::records::{StayRecord, Write};
use crate::reply::Outcome;

/// The longest reason for leaving that is taken from an agent.
const REASON_CHARACTERS: usize = 100;

impl Node {
    /// Records how long a joining agent stays. It is not leaving until it says so again.
    pub(super) fn note_stay(&mut self, world: &World, stay: Option<Stay>) {
        self.leaving = None;
        self.record.stay = stay.map(|stay| StayRecord {
            ends_at: stay.time_left.map(|left| world.wall + left),
            may_end_early: stay.may_end_early,
        });
    }

    pub(super) fn tell_lifespan(&self, world: &World, effects: &mut Vec<Effect>) {
        let stay = self.record.stay.unwrap_or_default();
        let ends = stay.ends_at.map_or(Moment::NEVER, |time| world.moment_of(time));
        let lifespan = Lifespan { ends, may_end_early: stay.may_end_early };
        effects.push(Effect::Scheduler(NodeUpdate::Lifespan(lifespan)));
    }

    /// The node takes no more work, and goes once its jobs have stored their results.
    pub(super) fn begin_leaving(&mut self, world: &World, reason: &str, effects: &mut Vec<Effect>) {
        if self.record.stay.is_none() || self.record.is_gone() || self.leaving.is_some() {
            return;
        }
        let printable = reason.chars().filter(|letter| !letter.is_control());
        self.leaving = Some(printable.take(REASON_CHARACTERS).collect());
        self.publish(world, effects);
    }

    /// Has a transient node's output stored. An agent may hand over only the output of a job that
    /// has a process on its node.
    pub(super) fn keep_output(
        &self,
        process: ProcessId,
        output: &Document<KeptOutput>,
        effects: &mut Vec<Effect>,
    ) {
        let (Some(known), Ok(output)) = (self.processes.get(&process), output.read()) else {
            return;
        };
        let is_within_limit = output.data.len() <= rota_model::limits::KEPT_STREAM_BYTES;
        if self.record.stay.is_some() && known.job == output.log.job && is_within_limit {
            effects.push(Effect::KeepOutput(output));
        }
    }

    /// Forgets a transient node that has finished leaving, or is lost. A ban must outlast it.
    pub(super) fn leave_if_done(&mut self, effects: &mut Vec<Effect>) {
        if self.record.stay.is_none()
            || self.record.banned.is_some()
            || !matches!(self.phase, Phase::Steady)
        {
            return;
        }
        // Without its agent, it may hold tasks from before a restart that nobody has been told of.
        let is_empty = self.link.is_some() && self.processes.is_empty() && self.stale.is_empty();
        if self.record.lost || (self.leaving.is_some() && is_empty) {
            self.delete_record(None, effects);
        }
    }

    pub(super) fn remove(&mut self, reply: Outcome<()>, effects: &mut Vec<Effect>) {
        if self.record.is_gone() {
            return self.delete_record(Some(reply), effects);
        }
        let name = self.name();
        let refusal = failure!(Refused, "node {name} is in use; ban it, or stop its agent, first");
        effects.push(Effect::Answer(reply.with(Err(refusal))));
    }

    fn delete_record(&mut self, reply: Option<Outcome<()>>, effects: &mut Vec<Effect>) {
        self.commits.push_back(AfterCommit::ContinuePhase);
        effects.push(Effect::Commit(Box::new(Write::DeleteNode(self.name().clone()))));
        self.phase = Phase::Removing(reply);
    }

    /// The record is gone. Grants with nothing on them, as a framework may hold, go with the node.
    pub(super) fn finish_removal(&mut self, reply: Option<Outcome<()>>, effects: &mut Vec<Effect>) {
        self.phase = Phase::Removed;
        if let Some(reason) = self.leaving.take() {
            effects.push(Effect::Log {
                is_warning: false,
                message: format!("the node has left: {reason}"),
            });
            self.send(ToAgent::Left, effects);
        }
        self.record.lost = true;
        self.disconnect(effects);
        effects.push(Effect::Scheduler(NodeUpdate::Forget));
        effects.push(Effect::Removed { was_transient: self.record.stay.is_some() });
        if let Some(reply) = reply {
            effects.push(Effect::Answer(reply.with(Ok(()))));
        }
    }
}
