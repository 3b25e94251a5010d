//! Booking ahead, and looking at what is booked.

mod request;
mod timeline;

use std::process::ExitCode;

use rota_client::Client;
use rota_model::Amount;
use rota_model::ReservationId;
use rota_model::reservation::{ReservationView, RunView};
use rota_model::units::Span;
use rota_protocol::calls;

use crate::cli::example;
use crate::output::{self, Format, Listing, local_time, or_dash, table};
use request::RequestOptions;

#[derive(clap::Args)]
pub(crate) struct Reserve {
    #[command(flatten)]
    request: RequestOptions,
    /// Say where it would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// A line of shell to run, with the event as JSON on stdin, if it is moved, dropped or at risk
    #[arg(long, value_name = "COMMAND", conflicts_with = "dry_run")]
    notify: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Reserve {
    pub(crate) async fn run(self, replaces: Option<ReservationId>) -> anyhow::Result<ExitCode> {
        let mut client = Client::from_env()?;
        let old = match replaces {
            Some(id) => Some(client.call(calls::GetReservation { id }).await?.1),
            None => None,
        };
        let (request, nonce) = (self.request.over(old)?, Some(uuid::Uuid::new_v4()));
        let notify = self.notify.map(|line| rota_client::command([""]).hook(&line));
        let view = client
            .call(calls::Reserve { request, replaces, dry_run: self.dry_run, nonce, notify })
            .await?;
        match (view.reason, view.id) {
            _ if self.format.json => output::json(&view)?,
            (Some(reason), _) => {
                let advice = view.earliest_deadline.map_or(
                    "no later deadline would help".to_owned(),
                    |it| {
                        format!(
                            "the earliest deadline that would be accepted is {} ({it}) as of now, so add a margin",
                            local_time(it)
                        )
                    },
                );
                output::note(format_args!(
                    "refused ({reason}): {}; {advice}",
                    or_dash(view.message.as_ref())
                ));
            }
            (None, Some(id)) => {
                output::note(format_args!(
                    "booked from {} to {}",
                    or_dash(view.start.map(local_time)),
                    or_dash(view.end.map(local_time))
                ));
                output::line(id)?;
            }
            (None, None) => output::line(describe(&view))?,
        }
        Ok(ExitCode::from(u8::from(!view.accepted)))
    }
}

#[derive(clap::Args)]
pub(crate) struct Reservations {
    /// Include those that are over
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    listing: Listing,
}

impl Reservations {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        self.listing
            .show(async || Ok(client.reservations(self.all).await?), |all| timeline::draw(all))
            .await
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Reservation {
    /// Show its allocation, and each time that it moved
    #[command(after_help = example!("reservation show 3"))]
    Show {
        id: ReservationId,
        #[command(flatten)]
        format: Format,
    },
    /// Plan it again with these changes; if that is refused, it stays as it was
    #[command(after_help = example!("reservation update 3 --by 07:00"))]
    Update {
        id: ReservationId,
        #[command(flatten)]
        changes: Box<Reserve>,
    },
    /// Give it up; its jobs go on as ordinary ones
    #[command(after_help = example!("reservation cancel 3"))]
    Cancel { id: ReservationId },
}

impl Reservation {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Update { id, changes } => return changes.run(Some(id)).await,
            Self::Show { id, format } => {
                format.print(&Client::from_env()?.reservation(id).await?, describe)?
            }
            Self::Cancel { id } => Client::from_env()?.cancel_reservation(id).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn amount_of(run: &RunView) -> Amount {
    Amount { cpu_milli: run.cpus.0, memory_mib: run.memory_mib, gpu_milli: run.gpus.0 }
}

fn describe(view: &ReservationView) -> String {
    let facts = [
        ("reservation", view.id.map(|id| id.to_string())),
        ("user", Some(view.user.to_string())),
        ("pool", view.pool.as_ref().map(ToString::to_string)),
        ("state", view.id.and(view.state).map(|state| state.to_string())),
        ("deadline", Some(local_time(view.deadline))),
        ("every", view.period_s.map(|seconds| Span::secs(seconds as u64).to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    let runs = view.allocation.iter().map(|it| {
        [
            "holds".to_owned(),
            format!("{} from {} to {}", amount_of(it), local_time(it.start), local_time(it.end)),
        ]
    });
    table(
        None,
        facts.chain(runs).chain(
            view.history.iter().map(|change| [local_time(change.at), change.message.clone()]),
        ),
    )
}
