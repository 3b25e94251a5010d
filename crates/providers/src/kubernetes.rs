//! Nodes from Kubernetes. Each is a pod that runs the agent, and a secret that holds its ticket.
//!
//! Objects stay JSON, since a provider's `pod` may set any field, and few are ever read.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use rota_model::Name;
use rota_model::provider::{OuterJob, OuterState};
use serde_json::Value;

use crate::pod;
use crate::provider::{NewNode, Provider};

const CALL_TIME: Duration = Duration::from_secs(30);
const NOT_FOUND: u16 = 404;

/// Creates the node's secret and pod, and gives the pod's name.
pub(crate) async fn start(provider: Provider<'_>, node: &NewNode) -> anyhow::Result<String> {
    let namespace = Namespace::connect(provider).await?;
    let name = provider.outer_name(&node.name);
    namespace.create("secrets", &pod::secret(provider, node)).await?;
    if let Err(refusal) = namespace.create("pods", &pod::manifest(provider, node)?).await {
        // If this fails too, the secret is deleted when the start is given up.
        _ = namespace.delete("secrets", &name).await;
        return Err(refusal);
    }
    Ok(name)
}

pub(crate) async fn list(
    provider: Provider<'_>,
    submitted: &[Name],
) -> anyhow::Result<Vec<OuterJob>> {
    let namespace = Namespace::connect(provider).await?;
    let request =
        namespace.path_of("pods").list(&ListParams::default().labels(&pod::selector(provider)))?;
    let listing: Value =
        namespace.client.request(request).await.map_err(|error| explain("list pods", error))?;
    let describe = |pod: &Value| {
        let name = pod["metadata"]["name"].as_str()?;
        Some(OuterJob {
            node: provider.node_of(name)?,
            id: Some(name.to_owned()),
            state: pod::state(pod),
        })
    };
    let mut jobs: Vec<_> =
        listing["items"].as_array().into_iter().flatten().filter_map(describe).collect();
    for node in submitted {
        if jobs.iter().all(|job| job.node != *node) {
            let state = OuterState::Ended { cause: "its pod has been deleted".to_owned() };
            jobs.push(OuterJob { node: node.clone(), id: None, state });
        }
    }
    Ok(jobs)
}

/// Deletes the node's secret and pod. The pod goes last, since a listing finds only that.
pub(crate) async fn stop(provider: Provider<'_>, node: &Name) -> anyhow::Result<()> {
    let namespace = Namespace::connect(provider).await?;
    let name = provider.outer_name(node);
    namespace.delete("secrets", &name).await?;
    namespace.delete("pods", &name).await
}

/// A connection to the provider's namespace. Each order makes its own, and so reads fresh credentials.
struct Namespace {
    client: Client,
    name: String,
}

impl Namespace {
    async fn connect(provider: Provider<'_>) -> anyhow::Result<Self> {
        let own = provider.config;
        let options = KubeConfigOptions { context: own.context.clone(), ..Default::default() };
        let mut config = match (&own.kubeconfig, &own.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => {
                Config::infer().await.context("set kubeconfig, or run the manager in a pod")?
            }
        };
        config.connect_timeout = Some(CALL_TIME);
        config.read_timeout = Some(CALL_TIME);
        let name = own.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self { client: Client::try_from(config)?, name })
    }

    fn path_of(&self, kind: &str) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/{kind}", self.name))
    }

    async fn create(&self, kind: &str, object: &Value) -> anyhow::Result<()> {
        let request =
            self.path_of(kind).create(&PostParams::default(), object.to_string().into())?;
        let created = self.client.request_text(request).await;
        created.map(drop).map_err(|error| explain(&format!("create {kind}"), error))
    }

    async fn delete(&self, kind: &str, name: &str) -> anyhow::Result<()> {
        let request = self.path_of(kind).delete(name, &DeleteParams::default())?;
        match self.client.request_text(request).await {
            Err(kube::Error::Api(status)) if status.code == NOT_FOUND => Ok(()),
            deleted => deleted.map(drop).map_err(|error| explain(&format!("delete {kind}"), error)),
        }
    }
}

fn explain(action: &str, error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("cannot {action}: {}", status.message),
        other => anyhow::Error::new(other).context(format!("cannot {action}")),
    }
}
