//! What a node's keeper holds. Its processes run until a test ends them, or they are told to stop.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::node::NodeSpec;
use rota_model::{GrantId, ProcessId, Timestamp};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, FromAgent, Held, Launch, Order, Report, Retime, Runs};
use uuid::Uuid;

/// One node's keeper and agent.
pub(super) struct Keeper {
    spec: NodeSpec,
    held: BTreeMap<ProcessId, Held>,
    /// Every launch that it has carried out, in order.
    pub(super) launches: Vec<Launch>,
    pub(super) time_limits: BTreeMap<GrantId, Option<Duration>>,
    /// The id of its connection to the manager, while it has one.
    pub(super) link: Option<u64>,
}

impl Keeper {
    pub(super) fn new(mut spec: NodeSpec) -> Self {
        spec.labels.insert(Retime::OFFER.into(), "yes".into());
        Self {
            spec,
            held: BTreeMap::new(),
            launches: Vec::new(),
            time_limits: BTreeMap::new(),
            link: None,
        }
    }

    pub(super) fn report(&self) -> Report {
        Report {
            spec: self.spec.clone(),
            runs: Runs::Everyone,
            agent: Uuid::max(),
            keeper: Uuid::max(),
            held: self.held.values().cloned().collect(),
            ..Report::default()
        }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Held> {
        self.held.values().filter(|held| held.exit.is_none())
    }

    /// Whether it holds no process, and no exit.
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Carries out an order, and gives what it says in return.
    pub(super) fn obey(&mut self, order: Order, now: Timestamp) -> Option<FromAgent> {
        match order {
            Order::Launch(launch) => {
                let launch = launch.read().unwrap();
                let tag = launch.tag.clone();
                let held = Held { tag, started_at: now, running_for: Duration::ZERO, exit: None };
                let earlier = self.held.insert(launch.tag.process, held);
                assert!(earlier.is_none(), "a process was launched twice");
                self.time_limits.insert(launch.tag.process.grant, launch.time_limit);
                self.launches.push(launch);
                None
            }
            Order::Stop(process, cause) => {
                self.end(process, Exit { stopped: Some(cause), ..Exit::default() })
            }
            Order::Forget(processes) => {
                for process in processes {
                    self.held.remove(&process);
                }
                None
            }
            Order::Retime(retime) => {
                let retime = retime.read().unwrap();
                self.time_limits.insert(retime.grant, Some(retime.time_limit));
                None
            }
            Order::Signal(..) | Order::Input(_) => None,
        }
    }

    /// Ends a process, if it runs, and gives the message that says so.
    pub(super) fn end(&mut self, process: ProcessId, exit: Exit) -> Option<FromAgent> {
        let held = self.held.get_mut(&process).filter(|held| held.exit.is_none())?;
        let message = FromAgent::Exited(process, Document::new(&exit));
        held.exit = Some(exit);
        Some(message)
    }
}
