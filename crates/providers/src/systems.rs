//! Passing each order to the code for its kind of provider.

use std::cell::RefCell;

use anyhow::bail;
use rota_model::Name;
use rota_model::config::ProviderKind;
use rota_model::provider::{OuterJob, OuterState};

use crate::program::presentable;
use crate::provider::{NewNode, Provider};
use crate::{command, kubernetes, slurm};

/// Starts, lists and ends outer jobs. Each error is one line that any user may be shown.
#[derive(Default)]
pub struct OuterSystems {
    commands: RefCell<command::Started>,
}

impl OuterSystems {
    /// Asks for a node, and gives the id of its outer job if that is known at once.
    pub async fn start(
        &self,
        provider: Provider<'_>,
        node: &NewNode,
    ) -> Result<Option<String>, String> {
        let started = match provider.config.kind {
            Some(ProviderKind::Slurm) => slurm::start(provider, node).await.map(Some),
            Some(ProviderKind::Kubernetes) => kubernetes::start(provider, node).await.map(Some),
            Some(ProviderKind::Command) => {
                self.commands.borrow_mut().start(provider, node).map(|()| None)
            }
            _ => unknown_kind(),
        };
        started.map_err(in_one_line)
    }

    /// Reports on each of the `submitted` nodes, and on any other outer job of the provider's.
    pub async fn list(
        &self,
        provider: Provider<'_>,
        submitted: &[Name],
    ) -> Result<Vec<OuterJob>, String> {
        let listed = match provider.config.kind {
            Some(ProviderKind::Slurm) => slurm::list(provider, submitted).await,
            Some(ProviderKind::Kubernetes) => kubernetes::list(provider, submitted).await,
            Some(ProviderKind::Command) => Ok(self.commands.borrow_mut().list(submitted)),
            _ => unknown_kind(),
        };
        let mut jobs = listed.map_err(in_one_line)?;
        for job in &mut jobs {
            let words = match &mut job.state {
                OuterState::Alive { reason } => reason.as_mut(),
                OuterState::Ended { cause } => Some(cause),
            };
            for text in words.into_iter().chain(&mut job.id) {
                *text = presentable(text);
            }
        }
        Ok(jobs)
    }

    /// Ends a node's outer job. It is no error if there is none.
    pub async fn stop(
        &self,
        provider: Provider<'_>,
        node: &Name,
        id: Option<String>,
    ) -> Result<(), String> {
        let started = self.commands.borrow_mut().take(node);
        let stopped = match provider.config.kind {
            Some(ProviderKind::Slurm) => slurm::stop(provider, node).await,
            Some(ProviderKind::Kubernetes) => kubernetes::stop(provider, node).await,
            Some(ProviderKind::Command) => command::stop(provider, node, id, started).await,
            _ => unknown_kind(),
        };
        stopped.map_err(in_one_line)
    }
}

fn unknown_kind<T>() -> anyhow::Result<T> {
    bail!("this release has no such kind of provider")
}

fn in_one_line(error: anyhow::Error) -> String {
    presentable(&format!("{error:#}"))
}
