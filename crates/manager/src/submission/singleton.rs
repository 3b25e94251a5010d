//! Jobs that wait for their user's earlier jobs of the same name.

use std::sync::Arc;

use actix::Recipient;
use rota_model::Name;
use rota_model::job::JobSpec;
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

    /// Makes a singleton wait for its namesakes. The guard must be kept until the job is stored.
    pub(super) async fn queue_up(
        &self,
        user: &Name,
        spec: &mut JobSpec,
    ) -> Result<Option<MutexGuard<'_, ()>>, Failure> {
        if !spec.conditions().is_some_and(|conditions| conditions.singleton) {
            return Ok(None);
        }
        let turn = self.turn.lock().await;
        let query = ListJobs {
            limit: usize::MAX,
            states: vec![State::Pending, State::Running],
            user: Some(user.clone()),
            search: Some(spec.name.clone()),
            ..ListJobs::default()
        };
        let similar = request(&self.directory, |reply| ToDirectory::Jobs(query, reply)).await?;
        let namesakes = similar.iter().filter(|job| job.name == spec.name);
        spec.after_any.extend(namesakes.map(|job| job.id));
        Ok(Some(turn))
    }
}
