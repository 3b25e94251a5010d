//! The configuration, and safe mode.

use std::path::PathBuf;

use rota_client::Client;
use rota_model::config;
use rota_protocol::calls;

use crate::example::example;
use crate::input::{read_config, read_with};
use crate::output::{self, Format};

/// The subcommands of `rota config`.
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
                let is_for_router = !config.members.is_empty();
                rota_router::check_config(&config, is_for_router)?;
                output::note(format_args!("{} is valid", file.display()));
                Ok(())
            }
            Self::Import { xml } => {
                let imported = read_with(&xml, rota_yarn::import)?;
                output::notes(&imported.warnings);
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

// The arguments of `rota safe-mode`.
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
