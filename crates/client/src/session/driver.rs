//! The background half of a session. The manager stores no asks, so this remembers what is open,
//! and says it all again on each new connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use rota_model::ask::{self, AskId, RevokeReason, Shape};
use rota_model::job::Command;
use rota_model::{JobId, Name};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::session::{Attach, FromFramework, Granted, Start, ToFramework};
use rota_protocol::{Code, Document, Wire, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, MissedTickBehavior};
use uuid::Uuid;

use super::{Ask, Event, Exit, Grant};
use crate::Error;
use crate::client::CONNECT_TIME;

const ASKS_PER_FRAME: usize = 4096;
/// Heartbeats in one timeout, and how many may go unanswered before the client dials again.
const BEATS: u32 = 8;
const SILENT_BEATS: u32 = 3;
/// So that a leader that has been replaced is soon given up.
const REMOTE_BEAT: Duration = Duration::from_secs(1);

pub(super) enum Wish {
    Ask(AskId, Vec<Ask>),
    Release(Vec<AskId>),
    Launch(AskId, Document<Command>),
    End,
}

pub(super) struct Driver {
    endpoint: Endpoint,
    handle: Uuid,
    timeout: Duration,
    wishes: UnboundedReceiver<Wish>,
    events: UnboundedSender<Result<Vec<Event>, Error>>,
    waiting: HashMap<AskId, Ask>,
    held: HashMap<AskId, Held>,
    /// Set once it is ending: whether it succeeded.
    ending: Option<bool>,
}

struct Held {
    node: Name,
    steps: u32,
    running: BTreeMap<u32, Document<Command>>,
}

impl Driver {
    pub(super) fn new(
        endpoint: Endpoint,
        wishes: UnboundedReceiver<Wish>,
        events: UnboundedSender<Result<Vec<Event>, Error>>,
    ) -> Self {
        let (waiting, held) = Default::default();
        Self {
            endpoint,
            handle: Uuid::new_v4(),
            timeout: CONNECT_TIME,
            wishes,
            events,
            waiting,
            held,
            ending: None,
        }
    }

    pub(super) async fn run(mut self, mut wire: Wire) {
        let failure = loop {
            if let Some(closed) = self.converse(wire).await {
                break closed;
            }
            match self.attach(None).await {
                Ok((_, again)) => wire = again,
                // Its end was stored, and only the reply was lost.
                Err(failure) if failure.code == Code::InvalidHandle && self.ending.is_some() => {
                    break None;
                }
                Err(failure) => break Some(failure),
            }
        };
        failure.into_iter().for_each(|failure| _ = self.events.send(Err(failure)));
    }

    /// Keeps trying for as long as the session could still be alive.
    pub(super) async fn attach(&mut self, start: Option<Start>) -> Result<(JobId, Wire), Error> {
        let mut since = Instant::now();
        loop {
            match self.try_attach(start.clone()).await {
                Err(failure) if failure.code == Code::SafeMode && start.is_none() => {
                    since = Instant::now()
                }
                Err(failure)
                    if failure.code == Code::Unreachable && since.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn try_attach(&mut self, start: Option<Start>) -> Result<(JobId, Wire), Error> {
        let (mut wire, _) = self.endpoint.connect(Purpose::Session, CONNECT_TIME).await?;
        let attach =
            Attach { handle: self.handle, start, holding: self.held.keys().copied().collect() };
        let answered = tokio::time::timeout(6 * CONNECT_TIME, async {
            wire.writer.send(&FromFramework::Attach(Document::new(&attach))).await?;
            wire.reader.receive().await
        });
        match answered.await {
            Ok(Ok(ToFramework::Attached { job, timeout, kept })) => {
                let kept =
                    kept.into_iter().filter_map(|ask| self.held.remove_entry(&ask)).collect();
                let gone = std::mem::replace(&mut self.held, kept).into_keys();
                _ = self
                    .events
                    .send(Ok(gone.map(|ask| Event::Revoked(ask, RevokeReason::Restart)).collect()));
                self.timeout = timeout;
                Ok((job, wire))
            }
            Ok(Ok(ToFramework::Closed(Some(failure)))) => Err(failure),
            _ => Err(failure!(Unreachable, "lost the manager")),
        }
    }

    /// `None` if the connection broke. Otherwise the session is over, with or without a failure.
    async fn converse(&mut self, Wire { mut reader, mut writer }: Wire) -> Option<Option<Error>> {
        let (outbox, mut queued) = mpsc::unbounded_channel();
        let send = |message| _ = outbox.send(message);
        self.repeat_everything(&send);
        let longest = if self.endpoint.is_remote() { REMOTE_BEAT } else { Duration::MAX };
        let mut beats =
            tokio::time::interval((self.timeout / BEATS).clamp(Duration::from_millis(10), longest));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let listen = async {
            let mut silent = 0;
            while silent <= SILENT_BEATS {
                tokio::select! {
                    biased;
                    wish = self.wishes.recv(), if self.ending.is_none() => self.carry_out(wish, &send),
                    message = reader.receive() => match message.ok()? {
                        ToFramework::Closed(failure) => return Some(failure),
                        message => {
                            silent = 0;
                            _ = self.hear(message).map(|events| self.events.send(Ok(events)));
                        }
                    },
                    _ = beats.tick() => {
                        silent += 1;
                        send(FromFramework::Beat);
                    }
                }
            }
            None
        };
        let speak = async {
            // A write may fail just because the manager has closed, and has said why.
            _ = writer.drain(&mut queued).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            closed = listen => closed,
            never = speak => never,
        }
    }

    fn repeat_everything(&self, send: &impl Fn(FromFramework)) {
        let mut waiting: Vec<_> = self.waiting.iter().map(|(&id, ask)| (id, ask)).collect();
        waiting.sort_unstable_by_key(|&(id, _)| id);
        waiting.chunks(ASKS_PER_FRAME).for_each(|asks| send(frame(asks)));
        for (&ask, held) in &self.held {
            for (&step, command) in &held.running {
                send(FromFramework::Launch { ask, step, command: command.clone() });
            }
        }
        self.ending.into_iter().for_each(|succeeded| send(FromFramework::End { succeeded }));
    }

    fn carry_out(&mut self, wish: Option<Wish>, send: &impl Fn(FromFramework)) {
        match wish {
            Some(Wish::Ask(first, asks)) => {
                let numbered: Vec<_> = (first..).zip(&asks).collect();
                numbered.chunks(ASKS_PER_FRAME).for_each(|asks| send(frame(asks)));
                self.waiting.reserve(asks.len());
                self.waiting.extend((first..).zip(asks));
            }
            Some(Wish::Release(mut asks)) => {
                asks.retain(|ask| {
                    self.held.remove(ask).is_some() || self.waiting.remove(ask).is_some()
                });
                send(FromFramework::Release(asks));
            }
            Some(Wish::Launch(ask, command)) => {
                if let Some(held) = self.held.get_mut(&ask) {
                    held.running.insert(held.steps, command.clone());
                    send(FromFramework::Launch { ask, step: held.steps, command });
                    held.steps += 1;
                }
            }
            Some(Wish::End) | None => {
                self.ending = Some(wish.is_some());
                send(FromFramework::End { succeeded: wish.is_some() });
            }
        }
    }

    /// What concerns an ask that has been released meanwhile is dropped.
    fn hear(&mut self, message: ToFramework) -> Option<Vec<Event>> {
        Some(match message {
            ToFramework::Granted(grants) => {
                let take = |Granted { ask, node, locality }| {
                    self.waiting.remove(&ask)?;
                    self.held.insert(
                        ask,
                        Held { node: node.clone(), steps: 0, running: BTreeMap::new() },
                    );
                    Some(Event::Granted(Grant { ask, node, locality }))
                };
                grants.into_iter().filter_map(take).collect()
            }
            ToFramework::Revoked(revoked) => {
                let held = revoked.into_iter().filter(|(ask, _)| self.held.remove(ask).is_some());
                held.map(|(ask, reason)| Event::Revoked(ask, reason)).collect()
            }
            ToFramework::Exited { ask, step, exit } => {
                let (held, exit) = (self.held.get_mut(&ask)?, exit.read().ok()?);
                held.running.remove(&step)?;
                let failure =
                    (!exit.succeeded()).then(|| exit.reason().unwrap_or(crate::Reason::Signal));
                vec![Event::Exited(Exit {
                    ask,
                    step,
                    node: held.node.clone(),
                    code: exit.code,
                    failure,
                    message: exit.message,
                })]
            }
            ToFramework::Rejected(mut asks, failure) => {
                asks.retain(|ask| self.waiting.remove(ask).is_some());
                vec![Event::Rejected(asks, failure)]
            }
            ToFramework::Attached { .. } | ToFramework::Closed(_) | ToFramework::Beat => {
                return None;
            }
        })
    }
}

/// Each shape and each place is written once, and the asks refer to them by number.
fn frame(asks: &[(AskId, &Ask)]) -> FromFramework {
    let (mut shapes, mut places) = (Numbered::<&Shape>::default(), Numbered::<&Name>::default());
    let mut last_shape: Option<(&Arc<Shape>, u32)> = None;
    let mut encoded = Vec::with_capacity(asks.len());
    for &(id, ask) in asks {
        let repeated = last_shape.filter(|(last, _)| Arc::ptr_eq(last, &ask.shape));
        let (_, shape) =
            *last_shape.insert(repeated.unwrap_or_else(|| (&ask.shape, shapes.number(&ask.shape))));
        let places =
            ask.prefer.iter().chain(&ask.exclude).map(|place| places.number(place)).collect();
        encoded.push(ask::Ask { id, shape, preferred: ask.prefer.len() as u32, places });
    }
    let shapes = Document::new(&shapes.items.into_iter().cloned().collect());
    FromFramework::Ask {
        shapes,
        places: places.items.into_iter().cloned().collect(),
        asks: encoded,
    }
}

struct Numbered<T> {
    items: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Numbered<T> {
    fn number(&mut self, item: T) -> u32 {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() as u32 - 1
        })
    }
}
