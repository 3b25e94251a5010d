//! Pipelines that run by the calendar.

use std::path::PathBuf;

use rota_client::Client;
use rota_model::schedule::{Missed, Overlap, ScheduleView, Timetable};
use rota_model::{ScheduleId, Timestamp, invalid};
use rota_protocol::calls::{AddSchedule, ChangeSchedule, ListSchedules, ScheduleChange};

use crate::cli::example;
use crate::jobs::{Flags, PipelineFile};
use crate::output::{self, Format, Listing, or_dash, table};

#[derive(clap::Subcommand)]
pub(crate) enum Schedule {
    /// Store a pipeline as it is now, and print the schedule's id
    #[command(after_help = example!("schedule add --cron '0 1 * * *' --by 06:00 --file pipeline.toml"))]
    Add(Box<Add>),
    /// List the schedules, with their next and last runs
    #[command(after_help = example!("schedule list"))]
    List(Listing),
    /// Start no more runs, and give back the next one's reservation
    #[command(after_help = example!("schedule pause 1"))]
    Pause { id: ScheduleId },
    /// Go on, from the next time that it is due
    #[command(after_help = example!("schedule resume 1"))]
    Resume { id: ScheduleId },
    /// Forget it; a run that has begun goes on
    #[command(after_help = example!("schedule remove 1"))]
    Remove { id: ScheduleId },
}

#[derive(clap::Args)]
#[command(mut_arg("deadline", |it| it.hide(true)), mut_arg("key", |it| it.hide(true)))]
#[command(mut_arg("name", |it| it.help("The pipeline's name [default: the file's]")))]
pub(crate) struct Add {
    /// Minute, hour, day, month and weekday, such as "0 1 * * *"
    #[arg(long, value_name = "PATTERN")]
    cron: String,
    /// Such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Book each run ahead, to end by this time of day, or within a span such as +5h
    #[arg(long, value_name = "TIME")]
    by: Option<String>,
    /// A pipeline; see docs/pipelines.md
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
    /// A run that was due while there was no manager: `run` the latest late, or `skip` it
    #[arg(long, value_name = "WHAT", default_value_t)]
    missed: Missed,
    /// A run that is due before the last has ended: `skip` it, make it `wait`, or `allow` it
    #[arg(long, value_name = "WHAT", default_value_t)]
    overlap: Overlap,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "For every job of the pipeline")]
    flags: Flags,
}

impl Schedule {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (id, change) = match self {
            Self::Add(add) => return add.run().await,
            Self::List(listing) => {
                let (mut client, header) = (
                    Client::from_env()?,
                    ["ID", "NAME", "USER", "CRON", "NEXT RUN", "BOOKED", "LAST RUN"],
                );
                let fetch = async || Ok(client.call(ListSchedules {}).await?);
                return listing.show(fetch, |all| table(Some(header), all.iter().map(row))).await;
            }
            Self::Pause { id } => (id, ScheduleChange::Pause),
            Self::Resume { id } => (id, ScheduleChange::Resume),
            Self::Remove { id } => (id, ScheduleChange::Remove),
        };
        Ok(Client::from_env()?.call(ChangeSchedule { id, change }).await?)
    }
}

impl Add {
    async fn run(self) -> anyhow::Result<()> {
        let Self { cron, tz, by, file, missed, overlap, format, flags } = self;
        let PipelineFile { pipeline, deadline, key } = PipelineFile::read(&file, flags)?;
        if deadline.is_some() || key.is_some() {
            return Err(invalid!(
                "a schedule gives each run its own deadline and key; leave those out, and use --by"
            )
            .into());
        }
        let own_zone = || jiff::tz::TimeZone::system().iana_name().map(str::to_owned);
        let tz = tz
            .or_else(own_zone)
            .ok_or_else(|| invalid!("this machine's time zone has no name; add --tz"))?;
        let (timetable, nonce) =
            (Timetable { cron, tz, by, missed, overlap }, Some(uuid::Uuid::new_v4()));
        let view = crate::daemons::client_or_start()
            .await?
            .call(AddSchedule { timetable, pipeline, nonce })
            .await?;
        output::note(format_args!("its first run is at {}", in_own_zone(&view, view.next_run)));
        format.print(&view, |view| view.id.to_string())
    }
}

fn in_own_zone(schedule: &ScheduleView, time: Timestamp) -> String {
    let zoned = jiff::Timestamp::from(time).in_tz(&schedule.timetable.tz);
    zoned.map_or_else(|_| time.to_string(), |it| it.strftime("%Y-%m-%d %H:%M:%S %Z").to_string())
}

fn row(schedule: &ScheduleView) -> [String; 7] {
    let last = schedule.runs.last().map(|run| {
        let due_at = in_own_zone(schedule, run.due_at);
        match (run.jobs.first(), run.jobs.last()) {
            (Some(first), Some(last)) => {
                format!("{due_at}, jobs {first} to {last}: {}", or_dash(schedule.last_run_state))
            }
            _ => format!("{due_at}, {}: {}", run.outcome, or_dash(run.message.as_ref())),
        }
    });
    [
        schedule.id.to_string(),
        schedule.name.clone(),
        schedule.user.to_string(),
        format!("{} ({})", schedule.timetable.cron, schedule.timetable.tz),
        if schedule.paused {
            "paused".to_owned()
        } else {
            in_own_zone(schedule, schedule.next_run)
        },
        or_dash(
            schedule.reservation.map(|id| format!("reservation {id}")).or(schedule.message.clone()),
        ),
        or_dash(last),
    ]
}
