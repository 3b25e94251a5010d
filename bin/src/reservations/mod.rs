//! Booking ahead, and looking at what is booked.

mod maintenance;
mod request;
mod tables;

use std::process::ExitCode;

use rota_client::Client;
use rota_model::ReservationId;
use rota_model::reservation::{IdOrName, ReservationView, only_one_named};
use rota_protocol::{calls, failure};

use crate::example::example;
use crate::exit;
use crate::output::{self, Format, Listing, local_time, or_dash};
pub(crate) use maintenance::Maintenance;
use request::RequestOptions;
use tables::{describe, timeline};

// The arguments of `rota reserve` and `rota reservation update`.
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
        let mut old_request = None;
        if let Some(id) = replaces {
            let (_, request) = client.call(calls::GetReservation { id }).await?;
            old_request = Some(request);
        }
        let call = calls::Reserve {
            request: self.request.over(old_request)?,
            replaces,
            dry_run: self.dry_run,
            nonce: Some(uuid::Uuid::new_v4()),
            notify: self.notify.map(|line| rota_client::command([""]).hook(&line)),
        };
        let view = client.call(call).await?;
        if self.format.json {
            output::json(&view)?;
        } else {
            print_answer(&view)?;
        }
        Ok(exit::success_if(view.accepted))
    }
}

/// Prints a refusal, the id of a booking, or where a dry run would go.
fn print_answer(view: &ReservationView) -> anyhow::Result<()> {
    if let Some(reason) = view.reason {
        let advice = match view.earliest_deadline {
            Some(deadline) => format!(
                "the earliest deadline that would be accepted is {} ({deadline}) as of now, so add a margin",
                local_time(deadline)
            ),
            None => "no later deadline would help".to_owned(),
        };
        let message = or_dash(view.message.as_ref());
        output::note(format_args!("refused ({reason}): {message}; {advice}"));
        return Ok(());
    }
    let Some(id) = view.id else { return output::line(describe(view)) };
    let start = or_dash(view.start.map(local_time));
    let end = or_dash(view.end.map(local_time));
    output::note(format_args!("booked from {start} to {end}"));
    output::line(id)
}

// The arguments of `rota reservations`.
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
        let fetch = async || {
            let mut reservations = client.reservations(self.all).await?;
            reservations.retain(|view| !view.maintenance);
            Ok(reservations)
        };
        self.listing.show(fetch, |reservations| timeline(reservations)).await
    }
}

/// The subcommands of `rota reservation`.
#[derive(clap::Subcommand)]
pub(crate) enum Reservation {
    /// Show its allocation, and each time that it moved
    #[command(after_help = example!("reservation show 3"))]
    Show {
        /// Its id or its name
        id: IdOrName,
        #[command(flatten)]
        format: Format,
    },
    /// Plan it again with these changes; if that is refused, it stays as it was
    #[command(after_help = example!("reservation update 3 --by 07:00"))]
    Update {
        /// Its id or its name
        id: IdOrName,
        #[command(flatten)]
        changes: Box<Reserve>,
    },
    /// Give it up; its jobs go on as ordinary ones
    #[command(after_help = example!("reservation cancel 3"))]
    Cancel {
        /// Its id or its name
        id: IdOrName,
    },
}

impl Reservation {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let mut client = Client::from_env()?;
        let (Self::Show { id, .. } | Self::Update { id, .. } | Self::Cancel { id }) = &self;
        let id = look_up(&mut client, id).await?;
        match self {
            Self::Update { changes, .. } => return changes.run(Some(id)).await,
            Self::Show { format, .. } => format.print(&client.reservation(id).await?, describe)?,
            Self::Cancel { .. } => client.cancel_reservation(id).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn look_up(client: &mut Client, reservation: &IdOrName) -> anyhow::Result<ReservationId> {
    let name = match reservation {
        IdOrName::Id(id) => return Ok(*id),
        IdOrName::Name(name) => name,
    };
    let live = client.reservations(false).await?;
    let named = live.iter().filter(|view| view.name == *name && !view.maintenance);
    let ids: Vec<ReservationId> = named.filter_map(|view| view.id).collect();
    Ok(only_one_named(name, &ids).map_err(|invalid| failure!(NotFound, "{invalid}"))?)
}
