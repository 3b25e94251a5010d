//! What the steps on a node share.

use std::sync::Arc;

use rota_model::ProcessId;
use tokio::task::JoinSet;

use super::containment::Containment;
use super::holdings::Holdings;
use crate::keeper_link::{FromKeeper, Greeting};
use crate::logs::Logs;

/// The node as a step sees it. Each of a step's methods is given this to act through.
pub(crate) struct Host {
    /// The node's name and settings, as the agent last gave them.
    pub(super) node: Arc<Greeting>,
    pub(super) logs: Logs,
    pub(super) containment: Box<dyn Containment>,
    pub(super) holdings: Holdings,
    /// The removal of ended steps' empty output files and scratch folders. Each gives its step when
    /// it is done, and anything that must be said of that.
    pub(super) tidying: JoinSet<(ProcessId, Option<String>)>,
    /// Messages for the agent that have not been sent yet.
    pub(super) news: Vec<FromKeeper>,
}

impl Host {
    /// Tells the agent what a launch waits for, or with `None`, that it waits no longer.
    pub(super) fn report_wait(&mut self, step: ProcessId, wait: Option<String>) {
        if self.node.hears_waits {
            self.news.push(FromKeeper::Waiting(step, wait));
        }
    }
}
