//! How a back end is started.

use std::sync::Arc;

use actix::{ArbiterHandle, Recipient};
use rota_model::config::Config;
use rota_protocol::Failure;
use rota_protocol::tls::Identity;

use super::interface::Backend;
use crate::actors::SessionPeers;
use crate::links::Frameworks;
use crate::messages::{ToForecast, ToProviders};
use crate::publisher::Publisher;
use crate::settings::Settings;
use crate::store::{Storage, StoredOutput};

/// A back end whose records have been read, and which has not started.
///
/// Reading comes first, so that a store which cannot be used is left untouched.
pub trait StoredBackend: Sized {
    const IS_ROUTER: bool;

    fn read(storage: &Storage, config: &Config) -> impl Future<Output = Result<Self, Failure>>;

    /// Starts its actors on the current thread.
    fn start(self, parts: Parts) -> Arc<dyn Backend>;
}

/// The parts of the manager that a back end may use. It keeps those that it needs.
pub struct Parts {
    pub settings: Settings,
    pub storage: Storage,
    pub publisher: Publisher,
    pub frameworks: Frameworks,
    pub identity: Identity,
    pub(crate) sessions: Arc<SessionPeers>,
    pub(crate) forecast: Recipient<ToForecast>,
    pub(crate) providers: Recipient<ToProviders>,
    pub(crate) output: StoredOutput,
    pub(crate) planning_thread: Option<ArbiterHandle>,
}
