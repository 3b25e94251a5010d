//! Tickets, credentials and tokens.

use std::time::Duration;

use anyhow::Context;
use rota_client::Client;
use rota_client::home::{Home, write_secret};
use rota_model::Name;
use rota_model::units::Span;
use rota_protocol::Ticket;
use rota_protocol::calls::{self, CredentialView};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use serde_json::json;

use crate::output::{self, Format, local_time, or_dash, table};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// How long the link that `rota web` prints is good for.
const LINK_LIFE: Duration = Duration::from_secs(600);

// The arguments of `rota invite`.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("kind").required(true).args(["agent", "user", "router_for"])))]
pub(crate) struct Invite {
    /// For a machine, which joins with `rota agent --join`
    #[arg(long, conflicts_with = "admin")]
    agent: bool,
    /// For a router, which may act for these users; '*' is everyone but admins
    #[arg(long, value_name = "USERS", value_delimiter = ',', conflicts_with = "admin")]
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
    /// How long the ticket is good for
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
        self.format.print(&json!({ "ticket": ticket }), |_| ticket.clone())
    }
}

// The arguments of `rota login`.
#[derive(clap::Args)]
pub(crate) struct Login {
    /// A ticket from `rota invite --user NAME`
    ticket: String,
}

impl Login {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        // Parsed here, since clap would print a damaged ticket in its error.
        let login = rota_protocol::Login::from(self.ticket.parse::<Ticket>()?);
        let home = Home::from_env()?;
        home.create("")?;
        let manager = Endpoint::Remote(login.clone());
        let (_, caller) = manager.connect(Purpose::Calls, CONNECT_TIME).await?;
        write_secret(&home.login(), &login)?;
        let addresses = login.ticket.addresses.join(", ");
        output::note(format_args!("logged in to {addresses} as {}", caller.user));
        Ok(())
    }
}

// The arguments of `rota credentials`.
#[derive(clap::Args)]
pub(crate) struct Credentials {
    /// Revoke the ticket or credential with this id, and end its connections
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
        let credentials = client.call(calls::ListCredentials {}).await?;
        let header = ["ID", "NAME", "ROLE", "MADE", "EXPIRES", "KIND"];
        self.format.print(&credentials, |all| table(header, all.iter().map(credential_row)))
    }
}

fn credential_row(credential: &CredentialView) -> [String; 6] {
    let name = if credential.acts_for.is_empty() {
        credential.name.to_string()
    } else {
        format!("for {}", credential.acts_for.join(","))
    };
    let kind = match credential.uses_left {
        Some(uses) => format!("ticket, {uses} use(s) left"),
        None => "credential".to_owned(),
    };
    [
        credential.id.clone(),
        name,
        format!("{:?}", credential.role).to_lowercase(),
        local_time(credential.created_at),
        or_dash(credential.expires_at.map(local_time)),
        kind,
    ]
}

// The arguments of `rota token`.
#[derive(clap::Args)]
pub(crate) struct Token {
    /// How long the token is good for [default: until it is revoked]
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
        self.format.print(&json!({ "token": token }), |_| token.clone())
    }
}

/// `rota web`.
pub(crate) async fn web_link(format: Format) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let url = client.call(calls::GetStatus {}).await?.manager.web_url;
    let url = url.context("the manager serves no pages; start it with --http 127.0.0.1:7412")?;
    let ticket =
        client.call(calls::IssueToken { expires: Some(LINK_LIFE), single_use: true }).await?;
    let link = format!("{url}/login?ticket={}", ticket.reveal());
    format.print(&json!({ "url": link }), |_| link.clone())
}
