//! `rota agent`.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use rota_agent::container::Runtimes;
use rota_agent::membership::{Membership, address_towards};
use rota_agent::slurm_job::SlurmJob;
use rota_agent::{Equipment, Terms, delegation, gpus, machine};
use rota_client::home::{Home, read_secret, write_secret};
use rota_client::host::Host;
use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::units::Span;
use rota_model::{Amount, Name, Resources, invalid};
use rota_protocol::agent::Runs;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Login, Ticket};
use tempfile::TempDir;

use super::agent_folder::AgentFolder;
use super::agent_settings::{self, AgentSettings, as_typed};
use super::detached_agent;
use super::logging::start_logging;
use super::options::NodeOptions;
use crate::output;

// The arguments of `rota agent`.
#[derive(clap::Args)]
pub(crate) struct Agent {
    /// A ticket from `rota invite --agent`; needed only the first time
    #[arg(long, value_name = "TICKET", env = "ROTA_JOIN", hide_env_values = true)]
    join: Option<String>,
    /// Return once the node has joined, and leave the agent running
    #[arg(short, long)]
    detach: bool,
    /// Forget the last start's options, which otherwise apply again if none is given
    #[arg(long)]
    reset: bool,
    /// Print the node's name once it has joined, for the command that detached this agent
    #[arg(long, hide = true)]
    announce: bool,
    /// Run root's jobs too, if this agent is root
    #[arg(long)]
    allow_root: bool,
    /// Where a gang's other members reach this node [default: its address towards the manager]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Leave the cluster after this long without a task
    #[arg(long, value_name = "DURATION")]
    idle_exit: Option<Span>,
    /// The provider that has started this agent, which then keeps its state in a temporary folder
    #[arg(long, value_name = "NAME", hide = true, conflicts_with = "detach")]
    provider: Option<Name>,
    /// Take only admins' jobs, even as root
    #[arg(long, hide = true)]
    admins_only: bool,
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
        if self.provider.is_some() && ticket.is_none() {
            let advice = "ROTA_JOIN is not set; have the provider pass it on to its nodes";
            return Err(invalid!("{advice}").into());
        }
        // Such agents may share a machine and a home, and none is ever started twice.
        let slurm_job = SlurmJob::of_this_process().filter(|_| ticket.is_some() && !self.detach);
        let is_disposable = self.provider.is_some() || slurm_job.is_some();
        let temporary = is_disposable.then(|| TempDir::with_prefix("rota-node-")).transpose()?;
        let home = match &temporary {
            Some(folder) => Home(folder.path().into()),
            None => Home::from_env()?,
        };
        let folder = AgentFolder::claim(&home, ticket.is_some())?;
        let kept = AgentSettings::read(&folder)?;
        let options = self.options_to_use(&kept)?;
        let agent: Self = agent_settings::parse(&options).map_err(|error| {
            invalid!("the last start's options no longer hold; give others, or --reset\n{error}")
        })?;
        if self.detach {
            return detached_agent::start(&home, &folder, &options, ticket.as_ref()).await;
        }

        let _lock = folder.occupy(&home)?;
        let host = machine::host_name();
        let default_name = slurm_job.map(|job| job.node_name(&host)).unwrap_or(host);
        let name = agent.node.name.clone().or(kept.name.clone()).unwrap_or(default_name);
        let login = login(ticket, &name, &folder.membership())?;
        if login.is_none() {
            check_manager_is_here(&home)?;
        }
        let typed_in = std::env::current_dir().unwrap_or_default();
        let settings = AgentSettings { name: Some(name.clone()), options, typed_in };
        if settings != kept {
            settings.write(&folder)?;
        }
        Self { announce: self.announce, ..agent }.serve(&home, folder, name, login).await
    }

    /// The options on the command line, or if there are none, those of the last start. In that case
    /// the process moves to the folder where they were typed.
    fn options_to_use(&self, kept: &AgentSettings) -> anyhow::Result<Vec<OsString>> {
        let given = agent_settings::lasting_options::<Self>(std::env::args_os().skip(2))?;
        if given.is_empty() && !self.reset && !kept.options.is_empty() {
            output::note(format_args!("as last time: {}", as_typed(&kept.options)));
            // If that is gone, whichever option needs it will say so.
            _ = std::env::set_current_dir(&kept.typed_in);
            return Ok(kept.options.clone());
        }
        let left_out = kept.left_out_of(&given);
        if !self.reset && !left_out.is_empty() {
            output::note(format_args!("unlike last time, without {}", as_typed(&left_out)));
        }
        Ok(given)
    }

    /// Runs the agent until it stops. With no `login`, it is the manager's own, and uses its socket.
    async fn serve(
        self,
        home: &Home,
        folder: AgentFolder,
        name: Name,
        login: Option<Login>,
    ) -> anyhow::Result<()> {
        let membership_file = folder.membership();
        let folder = folder.0;
        let announced_name = name.clone();
        let announce: Box<dyn FnOnce()> =
            Box::new(move || detached_agent::announce(&announced_name));
        let on_join = self.announce.then_some(announce);
        let address = self.address.or_else(|| address_towards(&login.as_ref()?.ticket));
        let manager = login.map_or_else(|| Endpoint::Local(home.socket()), Endpoint::Remote);
        let runs = self.whose_jobs_run();
        let scripts = self.node.scripts.to_scripts();
        let cgroup = delegation::prepare(self.node.cgroup.as_deref())?;
        let slurm_job = SlurmJob::of_this_process();
        let terms = self.terms(slurm_job.as_ref()).await;
        let (spec, equipment) = describe_node(self.node, slurm_job, name.clone(), address)?;
        let remember = Box::new(move |login: &Login| {
            let membership = Membership { login: login.clone(), name: name.clone() };
            // If this fails, the file still has the managers that were known before.
            _ = write_secret(&membership_file, &membership);
        });
        rota_agent::run(rota_agent::Options {
            folder,
            manager,
            spec,
            equipment,
            cgroup,
            runs,
            scripts,
            terms,
            remember,
            on_join,
        })
        .await
    }

    /// How long the node stays, if it is transient.
    async fn terms(&self, slurm_job: Option<&SlurmJob>) -> Option<Terms> {
        let left_in_slurm = match slurm_job {
            Some(job) => job.time_left().await,
            None => None,
        };
        let terms = Terms {
            time_limit: self
                .node
                .time_limit
                .map(|limit| limit.0)
                .into_iter()
                .chain(left_in_slurm)
                .min(),
            idle_exit: self.idle_exit.map(|period| period.0),
            is_provided: self.provider.is_some(),
        };
        (slurm_job.is_some() || terms.time_limit.is_some() || terms.idle_exit.is_some())
            .then_some(terms)
    }

    fn whose_jobs_run(&self) -> Runs {
        let is_root = nix::unistd::geteuid().is_root();
        if self.admins_only {
            Runs::Admins
        } else if is_root && !self.allow_root {
            Runs::NotRoot
        } else if !is_root && !self.node.trust_all_users {
            Runs::Admins
        } else {
            Runs::Everyone
        }
    }
}

/// Reads the login that the agent kept, and stores what a ticket changes.
fn login(ticket: Option<Ticket>, name: &Name, file: &Path) -> anyhow::Result<Option<Login>> {
    let kept = read_secret::<Membership>(file)?;
    let new = ticket.and_then(|ticket| Membership::for_ticket(ticket, name, kept.as_ref()));
    if let Some(membership) = &new {
        write_secret(file, membership)?;
    }
    Ok(new.or(kept).map(|membership| membership.login))
}

/// Without a login, an agent can reach only a manager on its own machine.
fn check_manager_is_here(home: &Home) -> anyhow::Result<()> {
    let Some(seat) = home.seat()?.filter(|seat| !seat.host.is_this()) else { return Ok(()) };
    if seat.host.may_have_become(&Host::this(&home.0)) {
        return Ok(());
    }
    let advice = invalid!(
        "this home's manager is on {}; to join it, run `rota agent --join $(rota invite --agent)`",
        seat.host.name
    );
    Err(advice.into())
}

/// The node, for its manager and for its keeper. What the options leave out is detected.
fn describe_node(
    options: NodeOptions,
    slurm_job: Option<SlurmJob>,
    name: Name,
    address: Option<IpAddr>,
) -> anyhow::Result<(NodeSpec, Equipment)> {
    let gpus = gpus::find(options.gpus, slurm_job.as_ref().map(|job| job.gpu_ids.join(",")));
    let SlurmJob { cpus, memory_mib, .. } = slurm_job.unwrap_or_default();
    let detected_cpus = || 1000 * cpus.unwrap_or_else(machine::cpus);
    let detected_memory = || memory_mib.unwrap_or_else(machine::memory_mib);
    let amount = Amount {
        cpu_milli: options.cpus.map_or_else(detected_cpus, |cpus| cpus.0),
        memory_mib: options.mem.map_or_else(detected_memory, |memory| memory.0),
        gpu_milli: 1000 * gpus.offered.len() as u64,
    };
    let gpu_label = gpus.label().map(|model| (GPU_MODEL_LABEL.into(), model));
    let spec = NodeSpec {
        name,
        rack: options.rack,
        address,
        resources: Resources { amount, named: options.resource.into_iter().collect() },
        labels: gpu_label.into_iter().chain(options.label).collect(),
    };
    let scratch_folder = options.scratch_dir.as_deref().map(usable_folder).transpose()?;
    let runtimes = Runtimes::find();
    Ok((spec, Equipment { cpu_milli: amount.cpu_milli, gpus, runtimes, scratch_folder }))
}

fn usable_folder(folder: &Path) -> anyhow::Result<PathBuf> {
    let is_usable = folder.is_dir() && access(folder, AccessFlags::W_OK).is_ok();
    if !is_usable {
        let folder = folder.display();
        return Err(
            invalid!("--scratch-dir {folder} is no folder that the agent can write to").into()
        );
    }
    Ok(folder.canonicalize()?)
}
