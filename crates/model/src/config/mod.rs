//! The cluster's one TOML file. Every key is optional, and an unknown key is an error.

mod federation;
mod nodes;
mod pools;
mod providers;
mod reservations;
mod users;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Mib, Span};
use crate::{Amount, Invalid, Name, invalid, limits};

pub use federation::{FederationPolicy, MemberConfig, Router, Splitter, Weights};
pub use nodes::{LocalityConfig, NodesConfig, Slots, SlotsConfig};
pub use pools::{Bound, DEFAULT_POOL, Order, PoolConfig};
pub use providers::{ProviderConfig, ProviderKind};
pub use reservations::{PlanningAgent, Replanner, ReservationsConfig, SharingPolicy};
pub use users::UserConfig;

/// The shortest silence that may count as a loss.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

/// The path of a key in the file, and what is wrong with its value.
type Fault<'a> = (Vec<&'a str>, Invalid);

/// Enough to save most programs' state, and too little to put off a preemption for long.
const DEFAULT_MAX_GRACE: Span = Span::secs(60);

/// All the settings of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Silence before a node counts as lost.
    pub node_timeout: Span,
    /// Silence before a framework's session ends.
    pub session_timeout: Span,
    /// Silence before a router gives a member's work to the others.
    pub member_timeout: Span,
    /// From SIGTERM to SIGKILL.
    pub kill_grace: Span,
    /// A task that asks for whole CPUs gets cores of its own.
    pub pin_cpus: bool,
    /// Under cgroups, the processes and threads that a task may have for each CPU. 0 is no limit.
    pub processes_per_cpu: u32,
    /// How long a finished job is remembered.
    pub keep_jobs: Span,
    /// How many finished jobs are remembered; the oldest go first.
    pub keep_jobs_count: usize,
    /// A node's stored output; that of finished jobs goes, oldest first.
    pub keep_logs: Mib,
    /// The output that the manager stores for nodes that leave; the oldest goes first.
    pub keep_output: Mib,
    /// At a time. Admins and agents have no such limit.
    pub connections_per_user: usize,
    pub policy: Policy,
    /// Accounts that are admins, besides the manager's owner.
    pub admins: Vec<Name>,
    /// A socket on which the other accounts of the manager's machine reach it, as themselves.
    pub shared_socket: Option<std::path::PathBuf>,
    /// The program that sends a message, with its arguments. It reads the message on stdin.
    pub mail_command: Vec<String>,
    pub nodes: NodesConfig,
    pub slots: SlotsConfig,
    pub locality: LocalityConfig,
    pub reservations: ReservationsConfig,
    /// With any, this is a router.
    pub members: BTreeMap<Name, MemberConfig>,
    pub federation: FederationPolicy,
    /// `a.x` is a child of `a`.
    pub pools: BTreeMap<Name, PoolConfig>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub users: BTreeMap<Name, UserConfig>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub providers: BTreeMap<Name, ProviderConfig>,
}

/// What goes first, and what may pass a job that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// Fair among users, short jobs first, with holds and backfill.
    #[default]
    Default,
    /// In order of arrival, and nothing passes.
    Fcfs,
    /// In order of arrival, and a job may pass if it does not delay the first.
    Easy,
}

crate::enum_text::named_as_in_json!(Policy);

impl Default for Config {
    fn default() -> Self {
        Self {
            node_timeout: Span::secs(30),
            session_timeout: Span::secs(120),
            member_timeout: Span::secs(30),
            kill_grace: Span::secs(10),
            pin_cpus: true,
            processes_per_cpu: 4096,
            keep_jobs: Span::secs(30 * 24 * 60 * 60),
            keep_jobs_count: 200_000,
            keep_logs: Mib(10 * 1024),
            keep_output: Mib(512),
            connections_per_user: 10_000,
            policy: Policy::Default,
            admins: Vec::new(),
            shared_socket: None,
            mail_command: vec!["sendmail".to_owned(), "-t".to_owned()],
            nodes: NodesConfig::default(),
            slots: SlotsConfig::default(),
            locality: LocalityConfig::default(),
            reservations: ReservationsConfig::default(),
            members: BTreeMap::new(),
            federation: FederationPolicy::default(),
            pools: BTreeMap::new(),
            users: BTreeMap::new(),
            providers: BTreeMap::new(),
        }
    }
}

impl FromStr for Config {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let config: Self = toml::from_str(text).map_err(|error| invalid!("{error}"))?;
        config.validate().map_err(|(path, cause)| {
            invalid!("line {}, {}: {cause}", line_of(text, &path), path.join("."))
        })?;
        Ok(config)
    }
}

impl Config {
    /// Reads a file in any encoding that an editor may have saved it in.
    pub fn from_bytes(file: &[u8]) -> Result<Self, Invalid> {
        crate::text::decode(file).parse()
    }

    /// The longest grace period that a job may ask for in a pool with this `max_grace`. The
    /// cluster's own is always allowed.
    pub fn max_grace(&self, of_pool: Option<Span>) -> Duration {
        of_pool.unwrap_or(DEFAULT_MAX_GRACE).0.max(self.kill_grace.0)
    }

    /// The longest grace period that a job may ask for in any pool.
    pub fn longest_grace(&self) -> Duration {
        let of_pools = self.pools.values().map(|pool| self.max_grace(pool.max_grace));
        of_pools.fold(self.max_grace(None), Duration::max)
    }

    /// What the providers would have with every node that they may start.
    pub fn most_on_demand(&self) -> Amount {
        let most = |provider: &ProviderConfig| {
            provider.node_spec().resources.amount.times(provider.max_nodes.into())
        };
        self.providers.values().map(most).sum()
    }

    /// The pool's own policy, or that of the nearest pool above it, or the router's.
    pub fn federation_of(&self, pool: Option<&Name>) -> &FederationPolicy {
        let own =
            pool.and_then(|pool| self.lineage(pool).find_map(|pool| pool.federation.as_ref()));
        own.unwrap_or(&self.federation)
    }

    /// How many jobs one user may have waiting in a pool. Only a limit that is set binds admins.
    pub fn max_waiting(&self, pool: &Name, is_admin: bool) -> Option<u64> {
        let set = self.lineage(pool).find_map(|pool| pool.max_waiting_per_user);
        set.or((!is_admin).then_some(limits::WAITING_JOBS))
    }

    /// Whether anything bounds the CPUs or the memory of a user's jobs in a pool.
    pub fn limits_cpu_or_memory(&self, user: &Name, pool: &Name) -> bool {
        let binds = |bound: Bound| bound.cpus.is_some() || bound.memory.is_some();
        let limits = |pool: &PoolConfig| {
            binds(pool.max) || binds(pool.max_per_user) || pool.max_memory.is_some()
        };
        self.lineage(pool).any(limits) || self.users.get(user).is_some_and(|user| binds(user.max))
    }

    /// The settings of a pool and of those above it, nearest first.
    fn lineage(&self, pool: &str) -> impl Iterator<Item = &PoolConfig> {
        let names = std::iter::successors(Some(pool), |name| Some(name.rsplit_once('.')?.0));
        names.filter_map(|name| self.pools.get(name))
    }

    fn validate(&self) -> Result<(), Fault<'_>> {
        for (key, timeout) in [
            ("node_timeout", self.node_timeout),
            ("session_timeout", self.session_timeout),
            ("member_timeout", self.member_timeout),
        ] {
            if timeout.0 < SHORTEST_TIMEOUT {
                let least = Span(SHORTEST_TIMEOUT);
                return Err((vec![key], invalid!("it is {timeout}, and must be at least {least}")));
            }
        }
        if self.mail_command.first().is_none_or(String::is_empty) {
            let advice = invalid!("it needs a program; write [\"sendmail\", \"-t\"]");
            return Err((vec!["mail_command"], advice));
        }
        self.nodes.validate().map_err(|fault| below(&["nodes"], fault))?;
        self.reservations.validate().map_err(|fault| below(&["reservations"], fault))?;
        self.validate_federation()?;
        for (name, pool) in &self.pools {
            pool.validate(name).map_err(|fault| below(&["pools", name], fault))?;
        }
        for (name, user) in &self.users {
            user.validate().map_err(|fault| below(&["users", name], fault))?;
        }
        for (name, provider) in &self.providers {
            if !self.members.is_empty() {
                let cause = invalid!("a router has no nodes; move this to one of its members");
                return Err((vec!["providers", name], cause));
            }
            provider.validate(name).map_err(|fault| below(&["providers", name], fault))?;
        }
        Ok(())
    }

    fn validate_federation(&self) -> Result<(), Fault<'_>> {
        if self.members.len() > limits::MEMBERS {
            return Err((vec!["members"], invalid!("a router has at most {}", limits::MEMBERS)));
        }
        if let Some(name) = self.members.keys().find(|name| name.is_empty() || name.contains('/')) {
            return Err((
                vec!["members", name],
                invalid!("a member's name is a word with no slash"),
            ));
        }
        let is_member = |name: &Name| self.members.contains_key(name);
        for (name, pool) in &self.pools {
            let Some(policy) = &pool.federation else { continue };
            policy
                .validate(is_member)
                .map_err(|fault| below(&["pools", name, "federation"], fault))?;
        }
        self.federation.validate(is_member).map_err(|fault| below(&["federation"], fault))
    }
}

/// Puts the path of a table before the key at fault in it. An empty key means the table itself.
fn below<'a>(table: &[&'a str], (key, cause): (&'a str, Invalid)) -> Fault<'a> {
    let mut path = table.to_vec();
    if !key.is_empty() {
        path.push(key);
    }
    (path, cause)
}

/// The line of the value at `path`, or of as much of the path as the text has.
fn line_of(text: &str, path: &[&str]) -> usize {
    let document = toml::de::DeTable::parse(text).ok();
    let mut table = document.as_ref().map(toml::Spanned::get_ref);
    let mut offset = 0;
    for key in path {
        let Some(value) = table.and_then(|table| table.get(*key)) else { break };
        offset = value.span().start;
        table = value.get_ref().as_table();
    }
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}
