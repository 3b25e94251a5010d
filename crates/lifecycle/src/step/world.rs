//! What the MPI servers of several nodes have to agree on.
//!
//! Each node serves its own ranks. Here their data meets, and a world that cannot form is noticed.
//! None of this is stored: after a restart the servers send their parts again.

use std::collections::BTreeMap;

use bytes::Bytes;
use rota_model::Name;
use rota_model::step::Layout;
use rota_protocol::agent::{Exit, StopCause};
use rota_protocol::step::{MpiAnswer, MpiMessage};

use crate::job::Effect;
use crate::reply::Reply;

/// All the parts of one round, which must fit in a frame.
const ROUND_BYTES: usize = 32 << 20;
const CAUSE_CHARACTERS: usize = 1000;

/// The ranks of a gang or a step, once one of them has begun to use MPI.
pub(crate) struct MpiWorld {
    layout: Layout,
    nodes: Vec<NodeProgress>,
    /// The latest round, and the one before.
    rounds: BTreeMap<u32, Round>,
    abort: Option<Abort>,
}

#[derive(Clone, Copy)]
struct NodeProgress {
    /// All its ranks have reached its server, which notices if one of them goes away.
    is_ready: bool,
    next_round: u32,
}

#[derive(Default)]
struct Round {
    /// By the node's position in the layout.
    parts: BTreeMap<usize, Bytes>,
    bytes: usize,
    waiters: Vec<Reply<Option<MpiAnswer>>>,
}

/// Why a world cannot go on.
#[derive(Clone, Debug)]
pub(crate) struct Abort {
    pub(crate) rank: u32,
    code: i32,
    cause: String,
}

impl Abort {
    /// Makes the exit of the rank at fault a failure, and says why. An exit that the rank came to
    /// by itself keeps its code.
    pub(crate) fn blame(&self, exit: &mut Exit) {
        if exit.stopped == Some(StopCause::Gang) || exit.succeeded() {
            exit.stopped = None;
            exit.signalled = false;
            exit.code = Some(self.code);
        }
        if exit.stopped.is_some() {
            return;
        }
        exit.message = Some(match exit.message.take() {
            Some(own) => format!("{}; {own}", self.cause),
            None => self.cause.clone(),
        });
    }
}

impl MpiWorld {
    /// A world whose first message is not a join was formed before the manager restarted.
    pub(crate) fn new(layout: Layout, first_message: &MpiMessage) -> Self {
        let is_ready = !matches!(first_message, MpiMessage::Join);
        let nodes = vec![NodeProgress { is_ready, next_round: 0 }; layout.nodes.len()];
        Self { layout, nodes, rounds: BTreeMap::new(), abort: None }
    }

    pub(crate) fn abort(&self) -> Option<&Abort> {
        self.abort.as_ref()
    }

    pub(crate) fn hear(
        &mut self,
        node: &Name,
        message: MpiMessage,
        reply: Reply<Option<MpiAnswer>>,
        effects: &mut Vec<Effect>,
    ) {
        let Some(node) = self.layout.nodes.iter().position(|known| known == node) else {
            return effects.push(Effect::Answer(reply.with(None)));
        };
        let answer = match message {
            MpiMessage::Join => {
                self.nodes[node].is_ready = false;
                let next_round = self.nodes[node].next_round;
                MpiAnswer::Joined { layout: self.layout.clone(), next_round }
            }
            MpiMessage::Ready => {
                self.nodes[node].is_ready = true;
                MpiAnswer::Done
            }
            MpiMessage::Abort { rank, code, cause } => {
                self.give_up(rank, code, cause.chars().take(CAUSE_CHARACTERS).collect());
                MpiAnswer::Done
            }
            MpiMessage::Exchange { round, part, earlier_part } => {
                self.nodes[node].next_round = round.wrapping_add(1);
                if let Some((earlier, part)) = round.checked_sub(1).zip(earlier_part) {
                    self.add_part(earlier, node, part, None, effects);
                }
                self.add_part(round, node, part, Some(reply), effects);
                while self.rounds.len() > 2 {
                    let (_, outdated) = self.rounds.pop_first().expect("there are rounds");
                    answer_all(outdated.waiters, None, effects);
                }
                return;
            }
        };
        effects.push(Effect::Answer(reply.with(Some(answer))));
    }

    /// A rank that ends before its node is ready leaves the others waiting for ever.
    pub(crate) fn note_end(&mut self, rank: u32) {
        let node = self.layout.node_of_rank.get(rank as usize);
        if node.is_some_and(|&node| !self.nodes[node as usize].is_ready) {
            self.give_up(
                rank,
                1,
                format!("rank {rank} ended while others waited for it in MPI_Init"),
            );
        }
    }

    /// Answers those who still wait, once the ranks are gone.
    pub(crate) fn close(&mut self, effects: &mut Vec<Effect>) {
        for round in std::mem::take(&mut self.rounds).into_values() {
            answer_all(round.waiters, None, effects);
        }
    }

    fn give_up(&mut self, rank: u32, code: i32, cause: String) {
        let rank = rank.min(self.layout.node_of_rank.len() as u32 - 1);
        // Only the lowest byte survives an exit, and an abort must not look like a success.
        self.abort.get_or_insert(Abort { rank, code: (code & 0xff).max(1), cause });
    }

    fn add_part(
        &mut self,
        number: u32,
        node: usize,
        part: Bytes,
        reply: Option<Reply<Option<MpiAnswer>>>,
        effects: &mut Vec<Effect>,
    ) {
        let round = self.rounds.entry(number).or_default();
        round.waiters.retain(|waiter| !waiter.is_abandoned());
        round.waiters.extend(reply);
        if !round.parts.contains_key(&node) {
            if round.bytes + part.len() > ROUND_BYTES {
                let cause = format!("its ranks exchanged more than {} MiB", ROUND_BYTES >> 20);
                return self.give_up(0, 1, cause);
            }
            round.bytes += part.len();
            round.parts.insert(node, part);
        }
        if round.parts.len() == self.nodes.len() && !round.waiters.is_empty() {
            let answer = MpiAnswer::Exchanged(round.parts.values().cloned().collect());
            answer_all(std::mem::take(&mut round.waiters), Some(answer), effects);
        }
    }
}

fn answer_all(
    waiters: Vec<Reply<Option<MpiAnswer>>>,
    answer: Option<MpiAnswer>,
    effects: &mut Vec<Effect>,
) {
    effects.extend(waiters.into_iter().map(|waiter| Effect::Answer(waiter.with(answer.clone()))));
}
