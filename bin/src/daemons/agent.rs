use std::net::{IpAddr, UdpSocket};

use anyhow::Context;
use rota_agent::lock::Lock;
use rota_agent::machine;
use rota_client::home::{Home, read_secret, write_secret};
use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::units::{Mib, Milli};
use rota_model::{Amount, Name, Resources, limits};
use rota_protocol::agent::Runs;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Login, Ticket};
use serde::{Deserialize, Serialize};

use crate::jobs::key_and_value;

#[derive(clap::Args)]
pub(crate) struct Agent {
    /// A ticket from `rota invite --agent`; needed only the first time
    #[arg(long, value_name = "TICKET", env = "ROTA_JOIN", hide_env_values = true)]
    join: Option<String>,
    /// Run root's jobs too, if this agent is root
    #[arg(long)]
    allow_root: bool,
    /// Where a gang's other members reach this node [default: its address towards the manager]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    #[command(flatten)]
    node: NodeOptions,
}

#[derive(clap::Args, Default)]
pub(super) struct NodeOptions {
    /// The node's name [default: this machine's]
    #[arg(long)]
    pub(super) name: Option<Name>,
    /// [default: what this process may use]
    #[arg(long, value_name = "N")]
    cpus: Option<Milli>,
    /// [default: what this process may use]
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// [default: those in CUDA_VISIBLE_DEVICES, or else all that nvidia-smi lists]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=limits::NODE_GPUS))]
    gpus: Option<u64>,
    /// [default: its IPv4 address less the last part]
    #[arg(long)]
    rack: Option<Name>,
    /// A label that jobs can --require
    #[arg(long, value_name = "K=V", value_parser = key_and_value::<Name>)]
    label: Vec<(Name, Name)>,
    /// A named resource, or a type of slot
    #[arg(long, value_name = "NAME=N", value_parser = key_and_value::<u64>)]
    resource: Vec<(Name, u64)>,
    /// Without root, run every user's jobs as this account, and not only admins'
    #[arg(long)]
    trust_all_users: bool,
}

impl NodeOptions {
    pub(super) fn to_arguments(&self) -> Vec<String> {
        let flags = [
            self.name.as_ref().map(|name| format!("--name={name}")),
            self.cpus.map(|cpus| format!("--cpus={cpus}")),
            self.mem.map(|memory| format!("--mem={memory}")),
            self.gpus.map(|gpus| format!("--gpus={gpus}")),
            self.rack.as_ref().map(|rack| format!("--rack={rack}")),
            self.trust_all_users.then(|| "--trust-all-users".to_owned()),
        ];
        let labels = self.label.iter().map(|(key, value)| format!("--label={key}={value}"));
        let resources =
            self.resource.iter().map(|(name, count)| format!("--resource={name}={count}"));
        flags.into_iter().flatten().chain(labels).chain(resources).collect()
    }
}

/// What an agent keeps, so that it needs neither its ticket nor its name again.
#[derive(Serialize, Deserialize)]
struct Membership {
    login: Login,
    name: Name,
}

impl Agent {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        super::start_logging();
        let ticket = self
            .join
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(str::parse::<Ticket>)
            .transpose()?;
        let home = Home::from_env()?;
        let folder = home.create(super::AGENT_FOLDER)?;
        let _lock = Lock::take(&super::agent_lock(&home))?.with_context(|| {
            format!(
                "an agent already runs in {}; give this one its own ROTA_HOME",
                home.0.display()
            )
        })?;

        let (file, node) = (super::membership_path(&home), self.node);
        let kept = read_secret::<Membership>(&file)?;
        let name = node
            .name
            .or(kept.as_ref().map(|it| it.name.clone()))
            .unwrap_or_else(machine::host_name);
        let is_renamed = kept.as_ref().is_some_and(|it| it.name != name);
        let login = match (ticket, kept.map(|kept| kept.login)) {
            (Some(ticket), kept)
                if is_renamed
                    || kept.as_ref().is_none_or(|kept| kept.ticket.secret != ticket.secret) =>
            {
                // Within one cluster the old credential may still be good, where the new ticket is not.
                let kept = kept.filter(|kept| kept.ticket.fingerprint == ticket.fingerprint);
                let login = kept.map_or_else(
                    || Login::from(ticket.clone()),
                    |kept| Login { ticket: ticket.clone(), ..kept },
                );
                write_secret(&file, &Membership { login: login.clone(), name: name.clone() })?;
                Some(login)
            }
            (_, kept) => kept,
        };

        let gpus = machine::gpus(node.gpus);
        let amount = Amount {
            cpu_milli: node.cpus.map_or_else(|| 1000 * machine::cpus(), |cpus| cpus.0),
            memory_mib: node.mem.map_or_else(machine::memory_mib, |memory| memory.0),
            gpu_milli: 1000 * gpus.ids.len() as u64,
        };
        let spec = NodeSpec {
            name,
            rack: node.rack,
            address: self.address.or_else(|| address_towards(&login.as_ref()?.ticket)),
            resources: Resources { amount, named: node.resource.into_iter().collect() },
            labels: gpus
                .model
                .map(|model| (GPU_MODEL_LABEL.into(), model))
                .into_iter()
                .chain(node.label)
                .collect(),
        };
        let runs = match nix::unistd::geteuid().is_root() {
            true if !self.allow_root => Runs::NotRoot,
            false if !node.trust_all_users => Runs::Admins,
            _ => Runs::Everyone,
        };
        let manager = login.map_or_else(|| Endpoint::Local(home.socket()), Endpoint::Remote);
        let name = spec.name.clone();
        let remember = Box::new(move |login: &Login| {
            _ = write_secret(&file, &Membership { login: login.clone(), name: name.clone() });
        });
        rota_agent::run(rota_agent::Options {
            folder,
            manager,
            spec,
            gpu_ids: gpus.ids,
            runs,
            remember,
        })
        .await
    }
}

/// Connecting a UDP socket picks a route, and sends nothing.
fn address_towards(ticket: &Ticket) -> Option<IpAddr> {
    ticket.addresses.iter().find_map(|manager| {
        let socket =
            UdpSocket::bind(if manager.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" }).ok()?;
        socket.connect(manager).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    })
}
