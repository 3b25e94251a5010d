//! Each machine that shares a home has a folder there for its agent.
//!
//! The first is `agent`, and each other is named after its machine. What a folder is called says
//! nothing, though, since a machine may be renamed: its `host.json` says whose it is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rota_agent::lock::Lock;
use rota_client::home::{Home, create_secret, read_secret, write_secret};
use rota_client::host::Host;

const FIRST_FOLDER: &str = "agent";
const FOLDER_PREFIX: &str = "agent-";
const HOST_FILE: &str = "host.json";

/// Where one machine's agent and keeper have their state, and its tasks' output.
pub(super) struct AgentFolder(pub(super) PathBuf);

impl AgentFolder {
    /// This machine's folder, if it has one.
    pub(super) fn find(home: &Home) -> Option<Self> {
        Self::choose(home, &Host::this(&home.0), false)
    }

    /// The same, but it is made if there is none. `has_ticket` hints that the machine is new.
    pub(super) fn claim(home: &Home, has_ticket: bool) -> anyhow::Result<Self> {
        home.create("")?;
        let this = Host::this(&home.0);
        if let Some(folder) = Self::choose(home, &this, has_ticket)
            && folder.host().is_some()
        {
            return Ok(folder);
        }
        let own_name: String =
            this.name.chars().filter(|&letter| letter.is_alphanumeric() || letter == '-').collect();
        let numbered = (2..).map(|number| format!("{FOLDER_PREFIX}{own_name}-{number}"));
        let names = [FIRST_FOLDER.to_owned(), format!("{FOLDER_PREFIX}{own_name}")];
        for name in names.into_iter().chain(numbered) {
            let folder = Self(home.create(&name)?);
            if folder.host().is_none() && !folder.is_used_elsewhere() {
                let file = folder.0.join(HOST_FILE);
                // Of machines that start at once, one gets each folder.
                create_secret(&file, &this)
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
            match read_secret::<Host>(&folder.0.join(HOST_FILE))? {
                Some(host) if host.is(&this) => return Ok(folder),
                _ => {}
            }
        }
        unreachable!("the numbers do not run out")
    }

    /// Takes the agent's lock, and notes what the machine is called now.
    pub(super) fn occupy(&self, home: &Home) -> anyhow::Result<Lock> {
        let lock = Lock::take(&self.agent_lock())?.with_context(|| already_runs(home))?;
        let this = Host::this(&home.0);
        if self.host().as_ref() != Some(&this) {
            write_secret(&self.0.join(HOST_FILE), &this)?;
        }
        Ok(lock)
    }

    /// Whether this machine has had the folder under the name that it has now.
    pub(super) fn is_known_as_own(&self) -> bool {
        self.host().is_some_and(|host| host.is_this())
    }

    /// The name and the credential of an agent that joined with a ticket.
    pub(super) fn membership(&self) -> PathBuf {
        self.0.join("membership.json")
    }

    /// The node's name, and the options that the agent was last given.
    pub(super) fn settings(&self) -> PathBuf {
        self.0.join("settings.json")
    }

    /// What `rota agent --detach` logs.
    pub(super) fn log(&self) -> PathBuf {
        self.0.join("agent.log")
    }

    pub(super) fn agent_lock(&self) -> PathBuf {
        self.0.join("agent.lock")
    }

    pub(super) fn keeper_lock(&self) -> PathBuf {
        self.0.join("keeper.lock")
    }

    fn choose(home: &Home, this: &Host, has_ticket: bool) -> Option<Self> {
        let mut claimed = Vec::new();
        for folder in Self::all(home) {
            let Some(host) = folder.host() else { continue };
            let is_running = Lock::is_held(&folder.agent_lock());
            claimed.push((folder, Claim { host, is_running }));
        }
        let manager_host = home.seat().ok().flatten().map(|seat| seat.host);
        let claims: Vec<_> = claimed.iter().map(|(_, claim)| claim).collect();
        if let Some(index) = own_claim(&claims, manager_host.as_ref(), this, has_ticket) {
            return Some(claimed.swap_remove(index).0);
        }
        // The first releases wrote no `host.json`.
        let first = Self(home.0.join(FIRST_FOLDER));
        (first.0.exists() && first.host().is_none() && !first.is_used_elsewhere()).then_some(first)
    }

    fn all(home: &Home) -> impl Iterator<Item = Self> {
        let is_for_an_agent = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name == FIRST_FOLDER || name.starts_with(FOLDER_PREFIX)
        };
        let entries = fs::read_dir(&home.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(move |path| is_for_an_agent(path)).map(Self)
    }

    fn host(&self) -> Option<Host> {
        read_secret(&self.0.join(HOST_FILE)).ok().flatten()
    }

    fn is_used_elsewhere(&self) -> bool {
        Lock::is_held(&self.agent_lock()) && Lock::holder(&self.agent_lock()).is_none()
    }
}

pub(super) fn already_runs(home: &Home) -> String {
    format!(
        "an agent already runs in {} on this machine; stop it with `rota down`, or give this one \
         its own ROTA_HOME",
        home.0.display()
    )
}

/// Whose a folder is, and whether its agent runs.
struct Claim {
    host: Host,
    is_running: bool,
}

/// The index of this machine's claim. If that could be any of several, it has none: a new node is
/// better than one that is taken from another machine.
fn own_claim(
    claims: &[&Claim],
    manager_host: Option<&Host>,
    this: &Host,
    has_ticket: bool,
) -> Option<usize> {
    let same = claims.iter().position(|claim| claim.host.is(this));
    let renamed_meanwhile =
        claims.iter().position(|claim| claim.is_running && claim.host.runs_as(this));
    if let Some(index) = same.or(renamed_meanwhile) {
        return Some(index);
    }

    let mut others: Vec<&Host> = claims.iter().map(|claim| &claim.host).collect();
    if let Some(host) = manager_host
        && !host.is(this)
        && !others.iter().any(|other| other.is(host))
    {
        others.push(host);
    }
    let resembles = |host: &Host| {
        host.may_have_become(this) || (others.len() == 1 && host.may_have_passed_home_to(this))
    };
    // Among machines that all look alike, one that comes with a ticket is one more of them.
    if has_ticket && others.iter().filter(|host| resembles(host)).count() > 1 {
        return None;
    }
    let mut stopped = (0..claims.len())
        .filter(|&index| !claims[index].is_running && resembles(&claims[index].host));
    stopped.next().filter(|_| stopped.next().is_none())
}
