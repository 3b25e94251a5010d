//! What an admin can do to a node, and how a node that is lost or banned is given up.

use std::time::Duration;

use rota_protocol::agent::{Order, StopCause, ToAgent};
use rota_protocol::calls::NodeChange;
use rota_protocol::{Failure, failure};

use super::messages::Effect;
use super::state::{AfterCommit, Node, Phase};
use crate::broker::NodeUpdate;
use crate::machine::World;
use crate::reply::Outcome;

/// How long a banned node has to report its processes killed. After that they count as lost.
const EVICTION_TIME: Duration = Duration::from_secs(3);
/// The reason for a drain or a ban that was given none.
const BY_AN_ADMIN: &str = "by an admin";

impl Node {
    pub(super) fn change(
        &mut self,
        world: &World,
        change: NodeChange,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        if !self.is_listed() {
            return effects.push(Effect::Answer(reply.with(Err(Self::no_such_node(self.name())))));
        }
        match change {
            NodeChange::Drain { reason } => {
                self.record.set_drained(Some(reason.unwrap_or(BY_AN_ADMIN.to_owned())), None);
            }
            NodeChange::Resume => {
                self.record.set_drained(None, None);
                self.record.banned = None;
                self.faults.clear();
            }
            NodeChange::Limit(slot_limits) => {
                self.record.slot_limits = slot_limits;
                self.describe_to_scheduler(effects);
            }
            NodeChange::Ban { reason } => {
                self.record.banned = Some(reason.unwrap_or(BY_AN_ADMIN.to_owned()));
                return self.give_up(world, Some(reply), effects);
            }
            NodeChange::Remove => return self.remove(reply, effects),
        }
        self.publish(world, effects);
        self.store_record(AfterCommit::Answer(reply), effects);
    }

    /// Begins to give up a node that is lost or banned. Nothing of it runs elsewhere until that
    /// is stored, or a restarted manager would adopt what it had already run again.
    pub(super) fn give_up(
        &mut self,
        world: &World,
        reply: Option<Outcome<()>>,
        effects: &mut Vec<Effect>,
    ) {
        self.record.lost = true;
        self.record.lost_work_in = world.epoch;
        self.publish(world, effects);
        self.store_record(AfterCommit::ContinuePhase, effects);
        self.phase = Phase::StoringLoss { reply };
    }

    /// Kills all that runs on the node. With no agent to do that, the eviction ends at once.
    pub(super) fn evict(
        &mut self,
        world: &World,
        reply: Option<Outcome<()>>,
        effects: &mut Vec<Effect>,
    ) {
        for process in self.running() {
            self.send_order(Order::Stop(process, StopCause::Stale), effects);
        }
        self.phase = Phase::Evicting { until: world.now + EVICTION_TIME, reply };
    }

    /// A banned agent exits when it is refused, so it is refused only once it runs nothing.
    /// Until then it comes back, and is evicted again.
    pub(super) fn end_eviction_if_done(&mut self, effects: &mut Vec<Effect>) {
        if !matches!(self.phase, Phase::Evicting { .. }) {
            return;
        }
        let is_empty = self.stale.is_empty() && self.running().next().is_none();
        if let Some(refusal) = self.ban_refusal().filter(|_| is_empty) {
            self.send(ToAgent::Refused(refusal), effects);
        }
        if is_empty || self.link.is_none() {
            self.finish_giving_up(effects);
        }
    }

    pub(super) fn finish_giving_up(&mut self, effects: &mut Vec<Effect>) {
        let Phase::Evicting { reply, .. } = std::mem::replace(&mut self.phase, Phase::Steady)
        else {
            unreachable!("it is evicting")
        };
        self.disconnect(effects);
        self.stale.clear();
        self.lose_processes(effects);
        effects.push(Effect::Scheduler(NodeUpdate::Lost));
        effects.push(Effect::AccountedFor(self.record.lost_work_in));
        if let Some(reply) = reply {
            effects.push(Effect::Answer(reply.with(Ok(()))));
        }
    }

    /// What its agent is told, if the node is banned.
    pub(super) fn ban_refusal(&self) -> Option<Failure> {
        let reason = self.record.banned.as_ref()?;
        let name = self.name();
        Some(failure!(Forbidden, "node {name} is banned: {reason}; see `rota node resume`"))
    }
}
