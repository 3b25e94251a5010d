//! The configuration, and safe mode.

use std::path::{Path, PathBuf};

use rota_client::Client;
use rota_model::{Invalid, config, invalid};
use rota_protocol::calls::{self};

use crate::cli::example;
use crate::output::{self, Format, read_input};

const CONFIG_BYTES: usize = 16 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Config {
    /// Say whether a file is valid
    #[command(after_help = example!("config check rota.toml"))]
    Check { file: PathBuf },
    /// Print the configuration in force
    #[command(after_help = example!("config show --json"))]
    Show(Format),
    /// Print Rota's TOML for YARN's fair-scheduler.xml or capacity-scheduler.xml
    #[command(after_help = example!("config import fair-scheduler.xml > rota.toml"))]
    Import { xml: PathBuf },
    /// Make the manager read its file again
    #[command(after_help = example!("config reload"))]
    Reload,
}

impl Config {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check { file } => {
                let config = read_config(&file)?;
                rota_manager::check_config(&config, !config.members.is_empty())?;
                output::note(format_args!("{} is valid", file.display()));
                Ok(())
            }
            Self::Import { xml } => {
                let imported = crate::offline::read_with(&xml, rota_yarn::import)?;
                imported.warnings.iter().for_each(output::note);
                output::bytes(imported.toml.as_bytes())
            }
            Self::Show(format) => {
                let text = Client::from_env()?.call(calls::ShowConfig {}).await?;
                if format.json {
                    output::json(&text.parse::<config::Config>()?)
                } else {
                    output::line(text)
                }
            }
            Self::Reload => Ok(Client::from_env()?.call(calls::ReloadConfig {}).await?),
        }
    }
}

pub(crate) fn read_config(path: &Path) -> Result<config::Config, Invalid> {
    config::Config::from_bytes(&read_input(path, CONFIG_BYTES)?)
        .map_err(|cause| invalid!("{}: {cause}", path.display()))
}

#[derive(clap::Args)]
pub(crate) struct SafeMode {
    #[arg(value_parser = ["on", "off"])]
    state: String,
}

impl SafeMode {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        Ok(Client::from_env()?.call(calls::SetSafeMode { on: self.state == "on" }).await?)
    }
}
