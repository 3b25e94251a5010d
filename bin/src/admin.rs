//! The commands that change who and what is in the cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rota_client::Client;
use rota_client::home::{Home, write_secret};
use rota_model::units::Span;
use rota_model::{Invalid, Name, config, invalid};
use rota_protocol::Ticket;
use rota_protocol::calls::{self, CredentialView, NodeChange};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;

use crate::jobs::key_and_value;
use crate::output::{self, Format, local_time, or_dash, read_input, table};

const CONFIG_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Invite {
    /// For a machine, which joins with `rota agent --join`
    #[arg(long, required_unless_present_any = ["user", "router_for"], conflicts_with_all = ["user", "admin"])]
    agent: bool,
    /// For a router, which may act for these users; '*' is everyone but admins
    #[arg(long, value_name = "USERS", value_delimiter = ',', conflicts_with_all = ["agent", "user", "admin"])]
    router_for: Vec<Name>,
    /// For a person, who joins with `rota login`
    #[arg(long, value_name = "NAME")]
    user: Option<Name>,
    /// Make that person an admin
    #[arg(long)]
    admin: bool,
    /// How many times the ticket may be used
    #[arg(long, value_name = "N", default_value_t = 1)]
    uses: u32,
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    expires: Span,
    #[command(flatten)]
    format: Format,
}

impl Invite {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let invite = calls::Invite {
            user: self.user,
            admin: self.admin,
            acts_for: self.router_for,
            uses: self.uses,
            expires: self.expires.0,
        };
        let ticket = Client::from_env()?.call(invite).await?.to_string();
        self.format.print(&serde_json::json!({ "ticket": ticket }), |_| ticket.clone())
    }
}

#[derive(clap::Args)]
pub(crate) struct Login {
    ticket: String,
}

impl Login {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        // Parsed here, since clap would print a damaged ticket in its error.
        let login = rota_protocol::Login::from(self.ticket.parse::<Ticket>()?);
        let home = Home::from_env()?;
        home.create("")?;
        let (_, caller) = Endpoint::Remote(login.clone())
            .connect(Purpose::Calls, Duration::from_secs(10))
            .await?;
        write_secret(&home.login(), &login)?;
        output::note(format_args!(
            "logged in to {} as {}",
            login.ticket.addresses.join(", "),
            caller.user
        ));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(crate) struct Credentials {
    /// Revoke this one, and end its connections
    #[arg(long, value_name = "ID", conflicts_with = "json")]
    revoke: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Credentials {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        if let Some(id) = self.revoke {
            return Ok(client.call(calls::RevokeCredential { id }).await?);
        }
        let row = |it: &CredentialView| {
            let kind = it
                .uses_left
                .map_or("credential".to_owned(), |uses| format!("ticket, {uses} use(s) left"));
            let role = format!("{:?}", it.role).to_lowercase();
            [
                it.id.clone(),
                if it.acts_for.is_empty() {
                    it.name.to_string()
                } else {
                    format!("for {}", it.acts_for.join(","))
                },
                role,
                local_time(it.created_at),
                or_dash(it.expires_at.map(local_time)),
                kind,
            ]
        };
        let header = ["ID", "NAME", "ROLE", "MADE", "EXPIRES", "KIND"];
        self.format.print(&client.call(calls::ListCredentials {}).await?, |all| {
            table(Some(header), all.iter().map(row))
        })
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Node {
    /// Let its tasks finish, and give it no more
    Drain {
        name: Name,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Undo a drain or a ban
    Resume { name: Name },
    /// Requeue its tasks, and keep it out until it is resumed
    Ban {
        name: Name,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Set how many of its slots it may fill
    Limit {
        name: Name,
        #[arg(value_name = "TYPE=N", value_parser = key_and_value::<u64>, required_unless_present = "reset")]
        limits: Vec<(Name, u64)>,
        /// Go back to the limits in the configuration
        #[arg(long, conflicts_with = "limits")]
        reset: bool,
    },
    /// Forget a node that is lost or banned
    Remove { name: Name },
}

impl Node {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (node, change) = match self {
            Self::Drain { name, reason } => (name, NodeChange::Drain { reason }),
            Self::Resume { name } => (name, NodeChange::Resume),
            Self::Ban { name, reason } => (name, NodeChange::Ban { reason }),
            Self::Limit { name, limits, .. } => {
                (name, NodeChange::Limit(limits.into_iter().collect()))
            }
            Self::Remove { name } => (name, NodeChange::Remove),
        };
        Ok(Client::from_env()?.call(calls::ChangeNode { node, change }).await?)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Config {
    /// Say whether a file is valid
    Check { file: PathBuf },
    /// Print the configuration in force
    Show(Format),
    /// Print Rota's TOML for YARN's fair-scheduler.xml or capacity-scheduler.xml
    Import { xml: PathBuf },
    /// Make the manager read its file again
    Reload,
}

impl Config {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check { file } => {
                read_config(&file)?;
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

#[derive(clap::Args)]
pub(crate) struct Token {
    /// [default: it is good until it is revoked]
    #[arg(long, value_name = "DURATION")]
    expires: Option<Span>,
    #[command(flatten)]
    format: Format,
}

impl Token {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let issue =
            calls::IssueToken { expires: self.expires.map(|span| span.0), single_use: false };
        let token = Client::from_env()?.call(issue).await?.reveal();
        self.format.print(&serde_json::json!({ "token": token }), |_| token.clone())
    }
}

pub(crate) async fn web_link(format: Format) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let url = client.call(calls::GetStatus {}).await?.manager.web_url;
    let url = url.ok_or_else(|| {
        anyhow::anyhow!("the manager serves no pages; start it with --http 127.0.0.1:7412")
    })?;
    let ticket = client
        .call(calls::IssueToken { expires: Some(Duration::from_secs(600)), single_use: true })
        .await?;
    let link = format!("{url}/login?ticket={}", ticket.reveal());
    format.print(&serde_json::json!({ "url": link }), |_| link.clone())
}
