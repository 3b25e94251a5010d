//! The health check, which runs again and again for as long as the agent does.

use rota_model::Name;
use rota_protocol::agent::{NodeScript, ScriptResult};
use tokio::sync::watch;

use super::script::{self, NodeScripts};

/// The latest result of the node's health check.
pub(crate) struct Health(Option<watch::Receiver<ScriptResult>>);

impl Health {
    /// Returns after the first check, so that a node which is ill takes no work as it joins.
    pub(crate) async fn start(scripts: &NodeScripts, node: &Name) -> Self {
        let NodeScripts { health_check, health_every, time_limit, .. } = scripts.clone();
        let Some(program) = health_check else { return Self(None) };
        let variables = vec![("ROTA_NODE".to_owned(), node.to_string())];
        let check = async move || {
            let failure = script::run(&program, variables.clone(), time_limit).await.err();
            ScriptResult { script: NodeScript::HealthCheck, failure }
        };
        let (results, latest) = watch::channel(check().await);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(health_every).await;
                let result = check().await;
                // Each failure is news, since an admin may have resumed the node since the last.
                let is_news = result.failure.is_some() || results.borrow().failure.is_some();
                if is_news {
                    results.send_replace(result);
                }
            }
        });
        Self(Some(latest))
    }

    /// `None` if the node has no health check.
    pub(crate) fn latest(&mut self) -> Option<ScriptResult> {
        self.0.as_mut().map(|latest| latest.borrow_and_update().clone())
    }

    /// The next result that the manager should hear of. Safe to cancel.
    pub(crate) async fn news(&mut self) -> ScriptResult {
        let Some(latest) = &mut self.0 else { return std::future::pending().await };
        latest.changed().await.expect("the checks never end");
        latest.borrow_and_update().clone()
    }
}
