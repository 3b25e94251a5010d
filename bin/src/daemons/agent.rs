//! `rota agent`.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use rota_agent::lock::Lock;
use rota_agent::machine;
use rota_agent::membership::{Membership, address_towards};
use rota_client::home::{Home, read_secret, write_secret};
use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::{Amount, Name, Resources};
use rota_protocol::agent::Runs;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Login, Ticket};

use super::files;
use super::logging::start_logging;
use super::options::NodeOptions;

/// The arguments of `rota agent`.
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

impl Agent {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        start_logging();
        // Parsed here, since clap would print a damaged ticket in its error.
        let ticket = match self.join.as_deref() {
            None | Some("") => None,
            Some(text) => Some(text.parse::<Ticket>()?),
        };
        let home = Home::from_env()?;
        let folder = home.create(files::AGENT_FOLDER)?;
        let _lock = Lock::take(&files::agent_lock(&home))?.with_context(|| {
            let home = home.0.display();
            format!("an agent already runs in {home}; give this one its own ROTA_HOME")
        })?;

        let membership_file = files::membership(&home);
        let (name, login) = self.name_and_login(ticket, &membership_file)?;
        let address = self.address.or_else(|| address_towards(&login.as_ref()?.ticket));
        let manager = login.map_or_else(|| Endpoint::Local(home.socket()), Endpoint::Remote);
        let runs = self.whose_jobs_run();
        let (spec, gpu_ids) = describe_node(self.node, name.clone(), address);
        let remember = Box::new(move |login: &Login| {
            let membership = Membership { login: login.clone(), name: name.clone() };
            // If this fails, the file still has the managers that were known before.
            _ = write_secret(&membership_file, &membership);
        });
        rota_agent::run(rota_agent::Options {
            folder,
            manager,
            spec,
            gpu_ids,
            runs,
            remember,
            on_join: None,
        })
        .await
    }

    /// Reads what the agent kept, and stores what a ticket changes. The manager's own agent has no login.
    fn name_and_login(
        &self,
        ticket: Option<Ticket>,
        file: &Path,
    ) -> anyhow::Result<(Name, Option<Login>)> {
        let kept = read_secret::<Membership>(file)?;
        let kept_name = kept.as_ref().map(|kept| kept.name.clone());
        let name = self.node.name.clone().or(kept_name).unwrap_or_else(machine::host_name);
        let new = ticket.and_then(|ticket| Membership::for_ticket(ticket, &name, kept.as_ref()));
        if let Some(membership) = &new {
            write_secret(file, membership)?;
        }
        Ok((name, new.or(kept).map(|membership| membership.login)))
    }

    fn whose_jobs_run(&self) -> Runs {
        let is_root = nix::unistd::geteuid().is_root();
        if is_root && !self.allow_root {
            Runs::NotRoot
        } else if !is_root && !self.node.trust_all_users {
            Runs::Admins
        } else {
            Runs::Everyone
        }
    }
}

/// The node and the ids of its GPUs. What the options leave out is detected.
fn describe_node(
    options: NodeOptions,
    name: Name,
    address: Option<IpAddr>,
) -> (NodeSpec, Vec<String>) {
    let gpus = machine::gpus(options.gpus);
    let amount = Amount {
        cpu_milli: options.cpus.map_or_else(|| 1000 * machine::cpus(), |cpus| cpus.0),
        memory_mib: options.mem.map_or_else(machine::memory_mib, |memory| memory.0),
        gpu_milli: 1000 * gpus.ids.len() as u64,
    };
    let gpu_label = gpus.model.map(|model| (GPU_MODEL_LABEL.into(), model));
    let spec = NodeSpec {
        name,
        rack: options.rack,
        address,
        resources: Resources { amount, named: options.resource.into_iter().collect() },
        labels: gpu_label.into_iter().chain(options.label).collect(),
    };
    (spec, gpus.ids)
}
