//! `rota maintenance`: times at which nodes are kept clear. Each is a reservation of whole nodes.

use std::process::ExitCode;

use rota_client::Client;
use rota_model::reservation::{Purpose, ReservationRequest, ReservationView};
use rota_model::{Name, ReservationId, Timestamp};
use rota_protocol::{calls, failure};
use rota_submit::parse_time;

use crate::example::example;
use crate::exit;
use crate::output::{self, Format, local_time, or_dash, table};

/// The subcommands of `rota maintenance`.
#[derive(clap::Subcommand)]
pub(crate) enum Maintenance {
    /// Keep some nodes, or all, clear for a time, and print its id
    #[command(after_help = example!("maintenance add --nodes gpu1,gpu2 --from 22:00 --to +12h --reason firmware"))]
    Add(Add),
    /// List the maintenance that is planned or under way
    #[command(after_help = example!("maintenance list"))]
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Call it off, or end it early
    #[command(after_help = example!("maintenance cancel 3"))]
    Cancel { id: ReservationId },
}

// The arguments of `rota maintenance add`.
#[derive(clap::Args)]
pub(crate) struct Add {
    /// The nodes [default: all, with any that join later]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    nodes: Vec<Name>,
    /// When they must be clear, such as 22:00 or +2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Timestamp,
    /// When they take work again
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Timestamp,
    /// What it is for, for users to read
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Maintenance {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let mut client = Client::from_env()?;
        match self {
            Self::Add(add) => return add.run(&mut client).await,
            Self::List { format } => {
                let mut windows = client.reservations(false).await?;
                windows.retain(|view| view.maintenance);
                format.print(&windows, |windows| list(windows))?;
            }
            Self::Cancel { id } => {
                if !client.reservation(id).await?.maintenance {
                    let failure = failure!(
                        NotFound,
                        "{id} is a reservation, and not maintenance; see `rota maintenance list`"
                    );
                    return Err(failure.into());
                }
                client.cancel_reservation(id).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Add {
    async fn run(self, client: &mut Client) -> anyhow::Result<ExitCode> {
        let request = ReservationRequest {
            name: self.reason.unwrap_or_default(),
            arrival: self.from,
            deadline: self.to,
            purpose: Purpose::Maintenance { nodes: self.nodes },
            ..ReservationRequest::default()
        };
        let nonce = Some(uuid::Uuid::new_v4());
        let view = client.call(calls::Reserve { request, nonce, ..Default::default() }).await?;
        match view.id {
            _ if self.format.json => output::json(&view)?,
            Some(id) => output::line(id)?,
            None => output::note(format_args!("refused: {}", or_dash(view.message.as_ref()))),
        }
        Ok(exit::success_if(view.accepted))
    }
}

fn list(windows: &[ReservationView]) -> String {
    let row = |view: &ReservationView| {
        [
            or_dash(view.id),
            or_dash(view.state),
            or_dash(view.start.map(local_time)),
            or_dash(view.end.map(local_time)),
            if view.nodes.is_empty() { "all".to_owned() } else { view.nodes.join(",") },
            view.name.clone(),
        ]
    };
    table(["ID", "STATE", "FROM", "TO", "NODES", "REASON"], windows.iter().map(row))
}
