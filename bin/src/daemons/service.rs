//! `rota install-service`: a systemd unit for a daemon.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use rota_agent::machine;
use rota_client::home::Home;
use rota_client::mounts::Mount;
use rota_model::invalid;

use crate::output;

/// Lets an agent make a cgroup for each allocation. A cgroup that has controllers for those below
/// it can hold no process, so systemd starts the daemon in one below the unit's.
const DELEGATION: &str = "Delegate=yes\nDelegateSubgroup=daemon\n";

// The arguments of `rota install-service`.
#[derive(clap::Args)]
pub(crate) struct InstallService {
    /// Where to write it, or `-` for stdout [default: systemd's folder for this account]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// `up`, `manager`, `router` or `agent`, with its options
    #[arg(trailing_var_arg = true, default_value = "up")]
    pub(crate) daemon: Vec<String>,
}

impl InstallService {
    /// The caller has checked that `daemon` is a daemon's command line.
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let is_unsuitable =
            |word: &String| word.starts_with("--join") || word == "--detach" || word == "-d";
        if self.daemon.iter().any(is_unsuitable) {
            let advice =
                invalid!("leave out --detach and --join; run the agent once by hand to join");
            return Err(advice.into());
        }
        let is_root = nix::unistd::geteuid().is_root();
        let unit = self.unit(is_root)?;
        let name = format!("rota-{}.service", self.daemon[0]);
        let path = match self.output {
            Some(path) if path.as_os_str() == "-" => return output::bytes(unit.as_bytes()),
            Some(path) => path,
            None => unit_folder(is_root)?.join(&name),
        };
        write_with_folder(&path, &unit)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let scope = if is_root { "" } else { " --user" };
        let linger = if is_root {
            ""
        } else {
            ", and `loginctl enable-linger`, or it stops when you log out"
        };
        output::note(format_args!(
            "wrote {}; now run `systemctl{scope} enable --now {name}`{linger}",
            path.display()
        ));
        Ok(())
    }

    fn unit(&self, is_root: bool) -> anyhow::Result<String> {
        let mut words = vec![std::env::current_exe()?.display().to_string()];
        words.extend_from_slice(&self.daemon);
        // Only in `ExecStart` does systemd expand variables.
        let words: Vec<_> = words.iter().map(|word| quoted(word).replace('$', "$$")).collect();
        let command_line = words.join(" ");
        let daemon = &self.daemon[0];
        let home = Home::from_env()?.0;
        let variable = quoted(&format!("ROTA_HOME={}", home.display()));
        // A user's units are in their home too, so each machine that shares it would start this one.
        let mount = home.ancestors().find_map(Mount::of);
        let host = if daemon != "agent" && mount.is_some_and(|mount| mount.is_shared()) {
            format!("ConditionHost={}\n", machine::host_name())
        } else {
            String::new()
        };
        let home = quoted(&home.display().to_string());
        let folder = std::env::current_dir()?.display().to_string();
        let folder = output::plain(&folder).replace('%', "%%");
        let delegation = if matches!(daemon.as_str(), "up" | "agent") { DELEGATION } else { "" };
        let target = if is_root { "multi-user.target" } else { "default.target" };
        Ok(format!(
            "\
[Unit]
Description=Rota {daemon}
Wants=network-online.target
After=network-online.target
RequiresMountsFor={home}
{host}
[Service]
ExecStart={command_line}
Environment={variable}
WorkingDirectory={folder}
Restart=on-failure
RestartSec=1
# Tasks and their keeper outlive a restart of the daemon.
KillMode=process
OOMPolicy=continue
# All of a node's tasks are in this unit, and none can have higher limits than it has.
TasksMax=infinity
LimitNOFILE=1048576
LimitMEMLOCK=infinity
LimitSTACK=infinity
{delegation}
[Install]
WantedBy={target}
"
        ))
    }
}

fn unit_folder(is_root: bool) -> anyhow::Result<PathBuf> {
    if is_root {
        return Ok(PathBuf::from("/etc/systemd/system"));
    }
    let home = std::env::home_dir().context("there is no home folder; use --output")?;
    Ok(home.join(".config/systemd/user"))
}

fn write_with_folder(path: &Path, content: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, content)
}

/// Quotes a word as systemd reads one: with C's escapes, and `%` doubled.
fn quoted(word: &str) -> String {
    let escaped =
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%");
    format!("\"{escaped}\"")
}
