//! `[providers.NAME]`: where more nodes can be had when work waits, and what they are like.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::node::{NodeSpec, time_to_leave};
use crate::units::{MILLI_PER_UNIT, Mib, Milli, Span};
use crate::{Amount, Invalid, Name, Resources, invalid, limits};

/// A provider's name goes into the names of its nodes, jobs and pods, which have limits of their own.
const LONGEST_NAME: usize = 24;
/// Only a command's start has a timeout by default, since nothing else says that it has failed.
const COMMAND_START_TIMEOUT: Span = Span::secs(30 * 60);
/// A node is taken to use a tenth of its time to join, or this long if that is less.
const LONGEST_JOIN: Duration = Duration::from_secs(30);
const PARTS_OF_A_LIFE: u32 = 10;

/// One source of nodes, all of one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    /// Every provider must have one.
    pub kind: Option<ProviderKind>,

    pub cpus: Milli,
    /// Unset, no node is started for work that asks for memory.
    pub memory: Option<Mib>,
    pub gpus: u64,
    pub labels: BTreeMap<Name, Name>,
    pub resources: BTreeMap<Name, u64>,
    /// How long the outer system lets a node live.
    pub time_limit: Option<Span>,
    pub trust_all_users: bool,

    /// The most nodes at once, with those that have been asked for.
    pub max_nodes: u32,
    /// A node that has been idle for this long is given back.
    pub idle_exit: Span,
    /// How long a start is expected to take, until one has been timed.
    pub start_time: Span,
    /// A start that takes longer has failed.
    pub start_timeout: Option<Span>,
    /// Where `rota` is on the nodes.
    pub program: Option<String>,
    /// More options for `rota agent`.
    pub agent_args: Vec<String>,

    /// For `slurm`: more options for `sbatch`.
    pub args: Vec<String>,

    /// For `command`: the agent's own command line is appended to this.
    pub start: Vec<String>,
    /// For `command`: run once a node has left, or is no longer wanted.
    pub stop: Vec<String>,

    /// For `kubernetes`.
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Merged into each pod's manifest.
    pub pod: toml::Table,
}

/// The system that a provider gets its nodes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProviderKind {
    Slurm,
    Kubernetes,
    Command,
}

crate::enum_text::named_as_in_json!(ProviderKind);

impl Default for ProviderConfig {
    fn default() -> Self {
        Self {
            kind: None,
            cpus: Milli(MILLI_PER_UNIT),
            memory: None,
            gpus: 0,
            labels: BTreeMap::new(),
            resources: BTreeMap::new(),
            time_limit: None,
            trust_all_users: false,
            max_nodes: 10,
            idle_exit: Span::secs(5 * 60),
            start_time: Span::secs(30),
            start_timeout: None,
            program: None,
            agent_args: Vec::new(),
            args: Vec::new(),
            start: Vec::new(),
            stop: Vec::new(),
            image: None,
            namespace: None,
            kubeconfig: None,
            context: None,
            pod: toml::Table::new(),
        }
    }
}

impl ProviderConfig {
    /// What each of its nodes offers. It has no name yet.
    pub fn node_spec(&self) -> NodeSpec {
        let amount = Amount {
            cpu_milli: self.cpus.0,
            memory_mib: self.memory.map_or(0, |memory| memory.0),
            gpu_milli: self.gpus.saturating_mul(MILLI_PER_UNIT),
        };
        NodeSpec {
            resources: Resources { amount, named: self.resources.clone() },
            labels: self.labels.clone(),
            ..NodeSpec::default()
        }
    }

    /// The longest task that a new node is sure to have time for: its time limit, less the time
    /// that it takes to join and to leave.
    pub fn longest_task(&self, kill_grace: Duration) -> Option<Duration> {
        let life = self.time_limit?.0;
        let joining = LONGEST_JOIN.min(life / PARTS_OF_A_LIFE);
        Some(life - joining - time_to_leave(life, kill_grace))
    }

    pub fn start_timeout(&self) -> Option<Span> {
        let is_command = self.kind == Some(ProviderKind::Command);
        self.start_timeout.or(is_command.then_some(COMMAND_START_TIMEOUT))
    }

    /// Whether a start can be taken back before its node has joined.
    pub fn can_withdraw(&self) -> bool {
        self.kind != Some(ProviderKind::Command) || !self.stop.is_empty()
    }

    /// An error comes with the key at fault.
    pub(super) fn validate(&self, name: &str) -> Result<(), (&'static str, Invalid)> {
        let Some(kind) = self.kind else {
            return Err(("", invalid!(r#"add kind = "slurm", "kubernetes" or "command""#)));
        };
        check_name(name, kind).map_err(|cause| ("", cause))?;
        self.check_keys_of(kind)?;
        self.check_size()?;
        let spans = [("time_limit", self.time_limit), ("start_timeout", self.start_timeout)];
        if let Some((key, _)) = spans.iter().find(|(_, span)| *span == Some(Span::secs(0))) {
            return Err((key, invalid!("it must be more than 0; leave it out for none")));
        }
        match kind {
            ProviderKind::Slurm => self.check_sbatch_options(),
            ProviderKind::Kubernetes if self.image.is_none() => {
                Err(("", invalid!(r#"add image = "NAME", an image that has `rota` in it"#)))
            }
            ProviderKind::Command if self.start.is_empty() => {
                Err(("", invalid!(r#"add start = ["PROGRAM", ...], which starts an agent"#)))
            }
            ProviderKind::Kubernetes | ProviderKind::Command => Ok(()),
        }
    }

    fn check_keys_of(&self, kind: ProviderKind) -> Result<(), (&'static str, Invalid)> {
        let keys = [
            ("args", ProviderKind::Slurm, !self.args.is_empty()),
            ("start", ProviderKind::Command, !self.start.is_empty()),
            ("stop", ProviderKind::Command, !self.stop.is_empty()),
            ("image", ProviderKind::Kubernetes, self.image.is_some()),
            ("namespace", ProviderKind::Kubernetes, self.namespace.is_some()),
            ("kubeconfig", ProviderKind::Kubernetes, self.kubeconfig.is_some()),
            ("context", ProviderKind::Kubernetes, self.context.is_some()),
            ("pod", ProviderKind::Kubernetes, !self.pod.is_empty()),
        ];
        match keys.into_iter().find(|&(_, owner, is_set)| is_set && owner != kind) {
            Some((key, owner, _)) => {
                Err((key, invalid!("it is for kind = \"{owner}\"; remove it")))
            }
            None => Ok(()),
        }
    }

    fn check_size(&self) -> Result<(), (&'static str, Invalid)> {
        if self.cpus.0 == 0 {
            return Err(("cpus", invalid!("a node needs more than 0")));
        }
        if self.gpus > limits::NODE_GPUS {
            return Err(("gpus", invalid!("a node has at most {}", limits::NODE_GPUS)));
        }
        if self.resources.len() > limits::NAMED_RESOURCES {
            return Err(("resources", invalid!("a node has at most {}", limits::NAMED_RESOURCES)));
        }
        if self.max_nodes > limits::PROVIDER_NODES {
            return Err(("max_nodes", invalid!("it is at most {}", limits::PROVIDER_NODES)));
        }
        Ok(())
    }

    /// The ticket reaches the agent in the job's environment.
    fn check_sbatch_options(&self) -> Result<(), (&'static str, Invalid)> {
        let line = self.args.join("=");
        let mut exports = line.split("--export=").skip(1);
        if exports.any(|list| !list.starts_with("ALL") && !list.contains("ROTA_JOIN")) {
            let cause = "--export would keep the ticket from the agent; add ROTA_JOIN to its list";
            return Err(("args", invalid!("{cause}")));
        }
        Ok(())
    }
}

fn check_name(name: &str, kind: ProviderKind) -> Result<(), Invalid> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    let begins_well = name.starts_with(|letter: char| letter.is_ascii_alphanumeric());
    if !begins_well || name.len() > LONGEST_NAME || !name.chars().all(is_plain) {
        return Err(invalid!(
            "a provider's name has up to {LONGEST_NAME} letters, digits, dashes and underscores, \
             and begins with a letter or a digit"
        ));
    }
    let is_refused_in_pods = |letter: char| letter.is_ascii_uppercase() || letter == '_';
    if kind == ProviderKind::Kubernetes && name.contains(is_refused_in_pods) {
        return Err(invalid!("it goes into the names of pods, so use no capitals or underscores"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (table, saying) in [
            ("[providers.a]\ncpus = 2", "add kind ="),
            ("[providers.a]\nkind = 'pbs'", "unknown variant"),
            ("[providers.'a b']\nkind = 'slurm'", "a provider's name"),
            ("[providers.Big]\nkind = 'kubernetes'\nimage = 'x'", "no capitals"),
            ("[providers.a]\nkind = 'kubernetes'", "add image ="),
            ("[providers.a]\nkind = 'command'", "add start ="),
            ("[providers.a]\nkind = 'slurm'\nimage = 'x'", "line 3, providers.a.image: it is for"),
            ("[providers.a]\nkind = 'slurm'\ntime_limit = '0s'", "more than 0"),
            ("[providers.a]\nkind = 'slurm'\nargs = ['--export', 'NONE']", "add ROTA_JOIN"),
            ("[members.m]\n[providers.a]\nkind = 'slurm'", "a router has no nodes"),
        ] {
            let error = table.parse::<Config>().unwrap_err().0;
            assert!(error.contains(saying), "{table}: {error}");
        }
    }

    #[test]
    fn what_is_shown_reads_back_the_same() {
        let text = "[providers.k]\nkind = 'kubernetes'\nimage = 'x'\ntime_limit = '4h'\n\
                    pod.spec.tolerations = [{ key = 'gpu' }]";
        let config: Config = text.parse().unwrap();
        assert_eq!(toml::to_string(&config).unwrap().parse::<Config>().unwrap(), config);
        let longest = config.providers["k"].longest_task(config.kill_grace.0).unwrap();
        assert_eq!(longest.as_secs(), 4 * 3600 - 45);
    }
}
