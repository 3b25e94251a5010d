//! What all kinds of provider have in common: the names of outer jobs, and the agent's command line.

use std::path::PathBuf;
use std::time::Duration;

use rota_model::Name;
use rota_model::config::{ProviderConfig, ProviderKind};
use rota_protocol::Ticket;
use rota_protocol::agent::Runs;
use uuid::Uuid;

/// The variable in which an agent is given its ticket.
pub(crate) const TICKET_VARIABLE: &str = "ROTA_JOIN";
/// How many digits of the cluster's id tell its outer jobs from those of other clusters.
const CLUSTER_DIGITS: usize = 8;

/// The manager's own machine.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The path of `rota`.
    pub program: PathBuf,
    /// Where Slurm writes what each agent prints.
    pub folder: PathBuf,
    /// Whose jobs the manager's own agent takes.
    pub runs: Runs,
}

/// One provider of one cluster.
#[derive(Clone, Copy)]
pub struct Provider<'a> {
    pub cluster: Uuid,
    pub name: &'a Name,
    pub config: &'a ProviderConfig,
    /// The cluster's time from SIGTERM to SIGKILL.
    pub kill_grace: Duration,
    pub host: &'a Host,
}

/// A node that is to be started.
pub struct NewNode {
    pub name: Name,
    pub runs: Runs,
    /// It must appear in no command line, and in nothing that a listing shows.
    pub ticket: Ticket,
}

impl Provider<'_> {
    pub(crate) fn cluster_tag(&self) -> String {
        self.cluster.simple().to_string()[..CLUSTER_DIGITS].to_owned()
    }

    /// The name of the node's Slurm job or pod.
    pub(crate) fn outer_name(&self, node: &str) -> String {
        format!("rota-{}-{node}", self.cluster_tag())
    }

    /// The node of an outer job, if that is one of this provider's. A node's name is its
    /// provider's and two numbers.
    pub(crate) fn node_of(&self, outer_name: &str) -> Option<Name> {
        let node = outer_name.strip_prefix(&self.outer_name(""))?;
        let (epoch, number) =
            node.strip_prefix(self.name.as_str())?.strip_prefix('-')?.split_once('-')?;
        (epoch.parse::<u64>().is_ok() && number.parse::<u64>().is_ok()).then(|| node.into())
    }

    /// The program and its arguments. Each option is one word without spaces, unless the
    /// configuration puts some there, so that the line survives a remote shell.
    pub(crate) fn agent_command(&self, node: &NewNode) -> Vec<String> {
        let config = self.config;
        let program = match (&config.program, config.kind) {
            (Some(program), _) => program.clone(),
            (None, Some(ProviderKind::Kubernetes)) => "rota".to_owned(),
            (None, _) => self.host.program.to_string_lossy().into_owned(),
        };
        let mut words = vec![program, "agent".to_owned(), format!("--name={}", node.name)];
        words.push(format!("--provider={}", self.name));
        words.push(format!("--idle-exit={}", config.idle_exit));
        words.extend(config.time_limit.map(|limit| format!("--time-limit={limit}")));
        // Slurm may give more than was asked for, and tells the agent what.
        if config.kind != Some(ProviderKind::Slurm) {
            words.push(format!("--cpus={}", config.cpus));
            words.push(format!("--gpus={}", config.gpus));
            words.extend(config.memory.map(|memory| format!("--mem={}M", memory.0)));
        }
        words.extend(config.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        words.extend(
            config.resources.iter().map(|(name, count)| format!("--resource={name}={count}")),
        );
        words.push("--allow-root".to_owned());
        if config.trust_all_users {
            words.push("--trust-all-users".to_owned());
        } else if node.runs == Runs::Admins {
            words.push("--admins-only".to_owned());
        }
        words.extend(config.agent_args.iter().cloned());
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_clusters_jobs_of_this_provider_are_its_own() {
        let host = Host::default();
        let config = ProviderConfig::default();
        let provider = Provider {
            cluster: Uuid::max(),
            name: &"gpu".into(),
            config: &config,
            kill_grace: Duration::ZERO,
            host: &host,
        };
        assert_eq!(provider.node_of(&provider.outer_name("gpu-3-17")).unwrap(), "gpu-3-17");
        for other in [
            "rota-00000000-gpu-3-17",
            "rota-ffffffff-gpu-2-3-17",
            "rota-ffffffff-gpus-3-1",
            "gpu-3-17",
        ] {
            assert_eq!(provider.node_of(other), None, "{other}");
        }
    }
}
