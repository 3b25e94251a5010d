use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use rota_client::home::Home;
use rota_model::invalid;

use crate::cli::{Cli, Command};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct InstallService {
    /// Where to write it, or `-` for stdout [default: systemd's folder for this account]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// `up`, `manager`, `router` or `agent`, with its options
    #[arg(trailing_var_arg = true, default_value = "up")]
    daemon: Vec<String>,
}

impl InstallService {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let parsed =
            Cli::try_parse_from(["rota"].into_iter().chain(self.daemon.iter().map(String::as_str)));
        let command = parsed.map_err(|error| invalid!("{error}"))?.command;
        if !matches!(
            command,
            Command::Up(_) | Command::Manager(_) | Command::Router(_) | Command::Agent(_)
        ) {
            return Err(invalid!("a service runs `up`, `manager`, `router` or `agent`").into());
        }
        if self
            .daemon
            .iter()
            .any(|word| word.starts_with("--join") || word == "--detach" || word == "-d")
        {
            return Err(invalid!(
                "leave out --detach and --join; run the agent once by hand to join"
            )
            .into());
        }
        let is_root = nix::unistd::geteuid().is_root();
        let unit = self.unit(is_root)?;
        let name = format!("rota-{}.service", self.daemon[0]);
        let folder = match is_root {
            true => PathBuf::from("/etc/systemd/system"),
            false => std::env::home_dir()
                .context("there is no home folder; use --output")?
                .join(".config/systemd/user"),
        };
        let path = self.output.unwrap_or_else(|| folder.join(&name));
        if path.as_os_str() == "-" {
            return output::bytes(unit.as_bytes());
        }
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, unit))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let scope = if is_root { "" } else { " --user" };
        output::note(format_args!(
            "wrote {}; now run `systemctl{scope} enable --now {name}`",
            path.display()
        ));
        Ok(())
    }

    fn unit(&self, is_root: bool) -> anyhow::Result<String> {
        let program = std::env::current_exe()?.display().to_string();
        let words: Vec<_> = [&program]
            .into_iter()
            .chain(&self.daemon)
            .map(|it| quoted(it).replace('$', "$$"))
            .collect();
        Ok(format!(
            "[Unit]\nDescription=Rota {}\nAfter=network-online.target\n\n\
             [Service]\nExecStart={}\nEnvironment={}\nWorkingDirectory={}\nRestart=on-failure\nRestartSec=1\n\
             # Tasks and their keeper outlive a restart of the daemon.\nKillMode=process\nOOMPolicy=continue\n\n\
             [Install]\nWantedBy={}\n",
            self.daemon[0],
            words.join(" "),
            quoted(&format!("ROTA_HOME={}", Home::from_env()?.0.display())),
            output::plain(&std::env::current_dir()?.display().to_string()).replace('%', "%%"),
            if is_root { "multi-user.target" } else { "default.target" },
        ))
    }
}

/// As systemd reads a word: C escapes within quotes, and `%` doubled.
fn quoted(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%")
    )
}
