//! Jobs that wait for their user's earlier jobs of the same name.

use std::collections::HashMap;
use std::sync::Arc;

use actix::Recipient;
use rota_lifecycle::registry::NewJob;
use rota_model::Name;
use rota_model::view::State;
use rota_protocol::Failure;
use rota_protocol::calls::ListJobs;
use tokio::sync::{Mutex, MutexGuard};

use crate::messages::ToDirectory;
use crate::request::request;

/// Finds a singleton's namesakes, for one submission at a time, so that two which come together
/// cannot miss each other.
#[derive(Clone)]
pub(crate) struct Singletons {
    directory: Recipient<ToDirectory>,
    turn: Arc<Mutex<()>>,
}

impl Singletons {
    pub(crate) fn new(directory: Recipient<ToDirectory>) -> Self {
        Self { directory, turn: Arc::default() }
    }

    /// Makes each singleton among the jobs of one submission wait for its namesakes. The guard must
    /// be kept until they are stored.
    ///
    /// It waits for all of them, since the last may be cancelled while an earlier one still runs.
    pub(super) async fn queue_up(
        &self,
        user: &Name,
        jobs: &mut [NewJob],
    ) -> Result<Option<MutexGuard<'_, ()>>, Failure> {
        // No two jobs of a pipeline have the same name.
        let mut singletons = HashMap::new();
        for job in jobs {
            let spec = &mut job.record.spec;
            if spec.conditions().is_some_and(|conditions| conditions.singleton) {
                singletons.insert(spec.name.clone(), spec);
            }
        }
        if singletons.is_empty() {
            return Ok(None);
        }

        let turn = self.turn.lock().await;
        let query = ListJobs {
            limit: usize::MAX,
            states: vec![State::Pending, State::Running],
            user: Some(user.clone()),
            search: singletons.keys().next().filter(|_| singletons.len() == 1).cloned(),
            ..ListJobs::default()
        };
        let live = request(&self.directory, |reply| ToDirectory::Jobs(query, reply)).await?;
        for job in live {
            if let Some(spec) = singletons.get_mut(&job.name) {
                spec.after_any.push(job.id);
            }
        }
        Ok(Some(turn))
    }
}
