//! What a session has asked for, holds and runs.
//!
//! The manager stores no asks, so the client remembers them, and says them all again on each new
//! connection. Nothing here does I/O.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::Name;
use rota_model::ask::{AskId, RevokeReason};
use rota_model::job::Command;
use rota_model::view::Reason;
use rota_protocol::session::{FromFramework, Granted, ToFramework};
use rota_protocol::{Document, agent};

use super::ask::Batch;
use super::waiting::Waiting;
use super::{Event, Exit, Grant};

/// Something that the framework wants done.
pub(super) enum Request {
    Ask(Batch),
    Release(Vec<AskId>),
    Launch(AskId, Document<Command>),
    End { succeeded: bool },
}

/// The client's record of a session. It turns requests into messages, and messages into events.
#[derive(Default)]
pub(super) struct Ledger {
    waiting: Waiting,
    grants: HashMap<AskId, OpenGrant>,
    /// Whether the session succeeded, once the framework has ended it.
    outcome: Option<bool>,
}

/// A grant that has been neither released nor revoked.
struct OpenGrant {
    node: Name,
    next_step: u32,
    /// The commands whose exits have not come, by step.
    running: BTreeMap<u32, Document<Command>>,
}

impl Ledger {
    pub(super) fn is_ending(&self) -> bool {
        self.outcome.is_some()
    }

    pub(super) fn grant_ids(&self) -> Vec<AskId> {
        self.grants.keys().copied().collect()
    }

    /// Records a request, and sends the messages that carry it to the manager.
    pub(super) fn handle_request(&mut self, request: Request, send: &impl Fn(FromFramework)) {
        match request {
            Request::Ask(batch) => {
                send(batch.clone().into());
                self.waiting.add(batch);
            }
            Request::Release(mut asks) => {
                asks.retain(|&ask| self.forget(ask));
                send(FromFramework::Release(asks));
            }
            Request::Launch(ask, command) => {
                let Some(grant) = self.grants.get_mut(&ask) else { return };
                let step = grant.next_step;
                grant.next_step += 1;
                grant.running.insert(step, command.clone());
                send(FromFramework::Launch { ask, step, command });
            }
            Request::End { succeeded } => {
                self.outcome = Some(succeeded);
                send(FromFramework::End { succeeded });
            }
        }
    }

    /// Drops a grant or an ask, and says whether there was one.
    fn forget(&mut self, ask: AskId) -> bool {
        let was_granted = self.grants.remove(&ask).is_some();
        was_granted || self.waiting.remove(ask)
    }

    /// Records a message, and returns what the framework should hear of it. Anything about an ask
    /// that has been released meanwhile is dropped.
    pub(super) fn handle_message(&mut self, message: ToFramework) -> Vec<Event> {
        match message {
            ToFramework::Granted(grants) => {
                grants.into_iter().filter_map(|granted| self.on_granted(granted)).collect()
            }
            ToFramework::Revoked(revoked) => revoked
                .into_iter()
                .filter_map(|(ask, reason)| self.on_revoked(ask, reason))
                .collect(),
            ToFramework::Exited { ask, step, exit } => {
                Vec::from_iter(self.on_exited(ask, step, &exit))
            }
            ToFramework::Rejected(mut asks, failure) => {
                asks.retain(|&ask| self.waiting.remove(ask));
                vec![Event::Rejected(asks, failure)]
            }
            ToFramework::Attached { .. } | ToFramework::Closed(_) | ToFramework::Beat => Vec::new(),
        }
    }

    fn on_granted(&mut self, Granted { ask, node, locality }: Granted) -> Option<Event> {
        if !self.waiting.remove(ask) {
            return None;
        }
        let grant = OpenGrant { node: node.clone(), next_step: 0, running: BTreeMap::new() };
        self.grants.insert(ask, grant);
        Some(Event::Granted(Grant { ask, node, locality }))
    }

    fn on_revoked(&mut self, ask: AskId, reason: RevokeReason) -> Option<Event> {
        self.grants.remove(&ask)?;
        Some(Event::Revoked(ask, reason))
    }

    fn on_exited(&mut self, ask: AskId, step: u32, exit: &Document<agent::Exit>) -> Option<Event> {
        let grant = self.grants.get_mut(&ask)?;
        let exit = exit.read().ok()?;
        grant.running.remove(&step)?;
        let failure = (!exit.succeeded()).then(|| exit.reason().unwrap_or(Reason::Signal));
        let node = grant.node.clone();
        Some(Event::Exited(Exit {
            ask,
            step,
            node,
            code: exit.code,
            failure,
            message: exit.message,
        }))
    }

    /// After a new connection, revokes every grant but those that the manager has `kept`.
    pub(super) fn keep_only(&mut self, kept: &[AskId]) -> Vec<Event> {
        let mut lost = std::mem::take(&mut self.grants);
        for ask in kept {
            self.grants.extend(lost.remove_entry(ask));
        }
        lost.into_keys().map(|ask| Event::Revoked(ask, RevokeReason::Restart)).collect()
    }

    /// Sends again, for a new connection, every request that has not been answered.
    pub(super) fn repeat_requests(&self, send: &impl Fn(FromFramework)) {
        self.waiting.messages().for_each(send);
        for (&ask, grant) in &self.grants {
            for (&step, command) in &grant.running {
                send(FromFramework::Launch { ask, step, command: command.clone() });
            }
        }
        if let Some(succeeded) = self.outcome {
            send(FromFramework::End { succeeded });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rota_model::ask::Locality;

    use super::*;
    use crate::session::ask::{Ask, encode};

    fn request(ledger: &mut Ledger, request: Request) {
        ledger.handle_request(request, &drop);
    }

    fn grant(ledger: &mut Ledger, ask: AskId) -> Vec<Event> {
        let granted = Granted { ask, node: "n".into(), locality: Locality::Node };
        ledger.handle_message(ToFramework::Granted(vec![granted]))
    }

    fn launch(ledger: &mut Ledger, ask: AskId) {
        request(ledger, Request::Launch(ask, Document::new(&Command::default())));
    }

    fn exit(ledger: &mut Ledger, ask: AskId, step: u32) -> Vec<Event> {
        let exit = Document::new(&agent::Exit::default());
        ledger.handle_message(ToFramework::Exited { ask, step, exit })
    }

    /// A ledger in which the asks from 0 up to `count` wait.
    fn waiting(count: usize) -> Ledger {
        let mut ledger = Ledger::default();
        request(&mut ledger, Request::Ask(encode(0, &vec![Ask::slot("map"); count])));
        ledger
    }

    #[test]
    fn a_new_connection_hears_only_what_is_still_open() {
        let mut ledger = waiting(5);
        grant(&mut ledger, 0);
        grant(&mut ledger, 1);
        request(&mut ledger, Request::Release(vec![3]));
        for ask in [0, 0, 1] {
            launch(&mut ledger, ask);
        }
        exit(&mut ledger, 0, 0);

        let revocations = ledger.keep_only(&[0]);
        assert!(matches!(revocations[..], [Event::Revoked(1, RevokeReason::Restart)]));
        let sent = RefCell::new(Vec::new());
        ledger.repeat_requests(&|message| sent.borrow_mut().push(message));
        let sent = sent.into_inner();
        let [FromFramework::Ask { asks, .. }, FromFramework::Launch { ask: 0, step: 1, .. }] =
            &sent[..]
        else {
            panic!("{sent:?}");
        };
        assert_eq!(Vec::from_iter(asks.iter().map(|ask| ask.id)), [2, 4]);
    }

    #[test]
    fn the_framework_hears_each_thing_once_and_nothing_of_what_it_released() {
        let mut ledger = waiting(2);
        request(&mut ledger, Request::Release(vec![1]));
        assert!(grant(&mut ledger, 1).is_empty());

        assert!(matches!(grant(&mut ledger, 0)[..], [Event::Granted(Grant { ask: 0, .. })]));
        assert!(grant(&mut ledger, 0).is_empty());
        launch(&mut ledger, 0);
        assert!(matches!(exit(&mut ledger, 0, 0)[..], [Event::Exited(Exit { step: 0, .. })]));
        assert!(exit(&mut ledger, 0, 0).is_empty());
    }
}
