//! YARN's queues as they are read, and how they become pools.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::config::{DEFAULT_POOL, PoolConfig};
use rota_model::{Invalid, Name, invalid};

/// The path of the queue that YARN calls `root`. No other path includes that name.
pub(crate) const ROOT: &str = "";
/// Among the users of an access rule or a pool, this is everyone.
const EVERYONE: &str = "*";

/// All that has been read of a file.
#[derive(Default)]
pub(crate) struct Queues {
    /// By path, such as `lab.gpu`.
    pub(crate) by_path: BTreeMap<Name, Queue>,
    pub(crate) warnings: Vec<String>,
}

/// One of YARN's queues.
#[derive(Default)]
pub(crate) struct Queue {
    /// The settings that carry over as they are.
    pub(crate) pool: PoolConfig,
    /// Who may submit, as YARN writes it: `USER,USER GROUP,GROUP`.
    pub(crate) access_rule: Option<String>,
    /// Nobody may submit to it, or to any queue below it.
    pub(crate) stopped: bool,
}

impl Queue {
    /// The users and the groups of its access rule, each as a list with commas.
    fn users_and_groups(&self) -> Option<(&str, &str)> {
        let rule = self.access_rule.as_deref()?;
        Some(rule.split_once(' ').unwrap_or((rule, "")))
    }

    fn is_restricted(&self) -> bool {
        self.access_rule.as_ref().is_some_and(|rule| rule.trim() != EVERYONE)
    }
}

impl Queues {
    /// The queue at `path`, which is added if it is new.
    pub(crate) fn entry(&mut self, path: &str) -> &mut Queue {
        self.by_path.entry(path.into()).or_default()
    }

    /// Warns that a setting does not carry over.
    pub(crate) fn leave_out(&mut self, path: &str, setting: &str, why: &str) {
        let place = if path == ROOT { String::new() } else { format!(" of {path}") };
        self.warnings.push(format!("left out {setting}{place}: {why}"));
    }

    /// The `[pools]` table of a configuration. It adds warnings about access.
    pub(crate) fn convert_to_pools(&mut self) -> Result<toml::Table, Invalid> {
        let is_restricted = self.by_path.values().any(Queue::is_restricted);
        if is_restricted {
            self.close_ways_round_the_rules();
        }
        self.warn_of_groups();
        let defaults = to_table(PoolConfig::default())?;
        let mut pools = toml::Table::new();
        for (path, queue) in self.by_path.iter().filter(|(path, _)| *path != ROOT) {
            let mut users = self.users(path);
            if users.is_none() && is_restricted && path.contains('.') {
                // A nested pool that names no users would have those of its parent.
                users = Some(vec![EVERYONE.into()]);
            }
            let mut pool = to_table(PoolConfig { users, ..queue.pool.clone() })?;
            pool.retain(|key, value| key == "weight" || defaults.get(key) != Some(value));
            pools.insert(path.to_string(), pool.into());
        }
        Ok(pools)
    }

    fn close_ways_round_the_rules(&mut self) {
        if self.entry(ROOT).access_rule.is_none() {
            let warning = "root has no access rule, so YARN let everyone into every queue; \
                           here each queue's own rule holds";
            self.warnings.push(warning.to_owned());
        }
        // Rota always has this pool.
        if !self.by_path.contains_key(DEFAULT_POOL) {
            self.entry(DEFAULT_POOL).stopped = true;
            let warning =
                "there is no queue named default, so Rota's is closed; users must give --pool";
            self.warnings.push(warning.to_owned());
        }
    }

    fn warn_of_groups(&mut self) {
        for (path, queue) in &self.by_path {
            let groups = queue.users_and_groups().map_or("", |(_, groups)| groups.trim());
            if !groups.is_empty() {
                let name = if path == ROOT { "root" } else { path };
                self.warnings.push(format!(
                    "left out the groups {groups} of {name}: list their members in `users`"
                ));
            }
        }
    }

    /// Who may submit to a queue, or `None` for everyone. In YARN, whoever may submit to a queue
    /// may submit to those below it.
    fn users(&self, path: &str) -> Option<Vec<Name>> {
        let paths = std::iter::successors(Some(path), |path| parent(path));
        let mut has_rule = false;
        let mut users = BTreeSet::new();
        for queue in paths.filter_map(|path| self.by_path.get(path)) {
            if queue.stopped {
                return Some(Vec::new());
            }
            if let Some((named, _)) = queue.users_and_groups() {
                has_rule = true;
                users.extend(named.split(',').filter(|user| !user.is_empty()));
            }
        }
        if !has_rule || users.contains(EVERYONE) {
            return None;
        }
        Some(users.into_iter().map(Name::from).collect())
    }
}

/// The path of the queue `name`, directly below the one at `parent`.
pub(crate) fn child(parent: &str, name: &str) -> String {
    format!("{parent}.{name}").trim_start_matches('.').to_owned()
}

fn parent(path: &str) -> Option<&str> {
    match path.rsplit_once('.') {
        Some((parent, _)) => Some(parent),
        None if path == ROOT => None,
        None => Some(ROOT),
    }
}

fn to_table(pool: PoolConfig) -> Result<toml::Table, Invalid> {
    toml::Table::try_from(pool).map_err(|error| invalid!("{error}"))
}
