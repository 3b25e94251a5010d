//! The options that `rota up` shares with `rota manager` and `rota agent`, and passes on to them.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf, absolute};

use rota_client::home::Home;
use rota_model::config::Config;
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Invalid, Name, invalid, limits};
use rota_submit::key_and_value;

use super::files;
use super::node_scripts::ScriptOptions;
use crate::input::read_config;

// What a manager reads, and where it listens.
#[derive(clap::Args, Default)]
pub(super) struct ManagerOptions {
    /// The configuration file [default: rota.toml in ROTA_HOME, if it is there]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Take agents and clients from other machines, over TLS, at an address such as 0.0.0.0:7411
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(super) listen: Option<SocketAddr>,
    /// The address that tickets give for the manager [default: --listen, or this machine's name]
    #[arg(long, value_name = "ADDR", requires = "listen")]
    pub(super) advertise: Vec<String>,
    /// Serve the web pages, the REST API and metrics; over HTTPS unless the address is loopback
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(super) http: Option<SocketAddr>,
    /// A PEM file with the certificates and the key for HTTPS [default: the cluster's own]
    #[arg(long, value_name = "FILE", requires = "http")]
    pub(super) http_cert: Option<PathBuf>,
    /// Stop after this long with no job and no schedule
    #[arg(long, value_name = "DURATION")]
    pub(super) idle_exit: Option<Span>,
}

fn socket_address(text: &str) -> Result<SocketAddr, Invalid> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| invalid!("write an address and a port, such as 0.0.0.0:7411"))
}

impl ManagerOptions {
    /// The absolute path of the configuration, if there is one.
    pub(super) fn config_file(&self, home: &Home) -> io::Result<Option<PathBuf>> {
        let default = files::default_config(home);
        match &self.config {
            Some(path) => absolute(path).map(Some),
            None => Ok(default.exists().then_some(default)),
        }
    }

    pub(super) fn read_config(&self, home: &Home) -> anyhow::Result<Config> {
        match self.config_file(home)? {
            Some(path) => Ok(read_config(&path)?),
            None => Ok(Config::default()),
        }
    }

    /// These options for another process. Paths are absolute, since it may work in another folder.
    pub(super) fn to_arguments(&self, home: &Home) -> io::Result<Vec<OsString>> {
        let mut arguments = Arguments::default();
        arguments.add_each("listen", self.listen);
        arguments.add_each("advertise", &self.advertise);
        arguments.add_each("http", self.http);
        arguments.add_each("idle-exit", self.idle_exit);
        arguments.add_path("config", self.config_file(home)?.as_deref())?;
        arguments.add_path("http-cert", self.http_cert.as_deref())?;
        Ok(arguments.0)
    }
}

// What an agent says of its node, in place of what it would detect.
#[derive(clap::Args, Default)]
pub(super) struct NodeOptions {
    /// The node's name [default: this machine's]
    #[arg(long)]
    pub(super) name: Option<Name>,
    /// The CPUs that the node offers [default: what this process may use]
    #[arg(long, value_name = "N")]
    pub(super) cpus: Option<Milli>,
    /// The memory that it offers [default: what this process may use]
    #[arg(long, value_name = "SIZE")]
    pub(super) mem: Option<Mib>,
    /// The GPUs that it offers [default: those in CUDA_VISIBLE_DEVICES, or else all that nvidia-smi lists]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=limits::NODE_GPUS))]
    pub(super) gpus: Option<u64>,
    /// The node's rack [default: its IPv4 address less the last part]
    #[arg(long)]
    pub(super) rack: Option<Name>,
    /// A label that jobs can --require
    #[arg(long, value_name = "K=V", value_parser = key_and_value::<Name>)]
    pub(super) label: Vec<(Name, Name)>,
    /// A named resource or a type of slot that it offers, such as licence=4
    #[arg(long, value_name = "NAME=N", value_parser = key_and_value::<u64>)]
    pub(super) resource: Vec<(Name, u64)>,
    /// A delegated cgroup v2 folder, below which each task gets its own [default: systemd's, if any]
    #[arg(long, value_name = "DIR")]
    pub(super) cgroup: Option<PathBuf>,
    /// Where the folders of --scratch are made [default: TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    pub(super) scratch_dir: Option<PathBuf>,
    /// Without root, run every user's jobs as this account, and not only admins'
    #[arg(long)]
    pub(super) trust_all_users: bool,
    /// Leave the cluster within this long, and take only tasks that end by then [default: what its
    /// Slurm job has left]
    #[arg(long, value_name = "DURATION")]
    pub(super) time_limit: Option<Span>,
    #[command(flatten)]
    pub(super) scripts: ScriptOptions,
}

impl NodeOptions {
    /// These options for another process. Paths are absolute, since it may work in another folder.
    pub(super) fn to_arguments(&self) -> io::Result<Vec<OsString>> {
        let mut arguments = Arguments::default();
        arguments.add_each("name", &self.name);
        arguments.add_each("cpus", self.cpus);
        arguments.add_each("mem", self.mem);
        arguments.add_each("gpus", self.gpus);
        arguments.add_each("rack", &self.rack);
        arguments.add_each("time-limit", self.time_limit);
        if self.trust_all_users {
            arguments.0.push("--trust-all-users".into());
        }
        arguments.add_path("cgroup", self.cgroup.as_deref())?;
        arguments.add_path("scratch-dir", self.scratch_dir.as_deref())?;
        arguments.add_pairs("label", &self.label);
        arguments.add_pairs("resource", &self.resource);
        let scripts = &self.scripts;
        arguments.add_path("health-check", scripts.health_check.as_deref())?;
        arguments.add_each("health-every", scripts.health_every);
        arguments.add_path("prolog", scripts.prolog.as_deref())?;
        arguments.add_path("epilog", scripts.epilog.as_deref())?;
        arguments.add_each("script-timeout", scripts.script_timeout);
        Ok(arguments.0)
    }
}

/// A command line that is being put together.
#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    /// Repeats the option for each value, so `None` adds nothing.
    fn add_each(&mut self, option: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.0.push(format!("--{option}={value}").into());
        }
    }

    fn add_pairs(&mut self, option: &str, pairs: &[(Name, impl Display)]) {
        self.add_each(option, pairs.iter().map(|(name, value)| format!("{name}={value}")));
    }

    fn add_path(&mut self, option: &str, path: Option<&Path>) -> io::Result<()> {
        if let Some(path) = path {
            self.0.push(format!("--{option}").into());
            self.0.push(absolute(path)?.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_folder_is_passed_on_as_an_absolute_one() {
        let options = NodeOptions { scratch_dir: Some("tmp".into()), ..NodeOptions::default() };
        let folder = std::env::current_dir().unwrap().join("tmp");
        let expected = [OsString::from("--scratch-dir"), folder.into_os_string()];
        assert_eq!(options.to_arguments().unwrap(), expected);
    }
}
