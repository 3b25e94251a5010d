//! Pipelines that run by the calendar.

use std::path::PathBuf;

use rota_client::Client;
use rota_model::schedule::{
    Missed, Overlap, ScheduleDetails, ScheduleView, ScheduledJob, ScheduledRun, Timetable,
};
use rota_model::view::State;
use rota_model::{Invalid, JobId, ScheduleId, Timestamp, invalid};
use rota_protocol::calls::{
    AddSchedule, ChangeSchedule, GetSchedule, ListSchedules, RunSchedule, ScheduleChange,
};
use rota_submit::{JobOptions, PipelineFile};

use crate::daemons::client_or_start;
use crate::example::example;
use crate::output::{self, Facts, Format, Listing, or_dash, table};

/// The subcommands of `rota schedule`.
#[derive(clap::Subcommand)]
pub(crate) enum Schedule {
    /// Store a pipeline as it is now, and print the schedule's id
    #[command(after_help = example!("schedule add --cron '0 1 * * *' --by 06:00 --file pipeline.toml"))]
    Add(Box<Add>),
    /// List the schedules, with their next and last runs
    #[command(after_help = example!("schedule list"))]
    List(Listing),
    /// Show a schedule's jobs, and its next and latest runs
    #[command(after_help = example!("schedule show 1"))]
    Show {
        id: ScheduleId,
        #[command(flatten)]
        format: Format,
    },
    /// Submit one more run now, and print its jobs' ids
    #[command(after_help = example!("schedule run 1"))]
    Run {
        id: ScheduleId,
        #[command(flatten)]
        format: Format,
    },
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

// The arguments of `rota schedule add`.
#[derive(clap::Args)]
#[command(mut_arg("deadline", |option| option.hide(true)), mut_arg("key", |option| option.hide(true)))]
#[command(mut_arg("name", |option| option.help("The pipeline's name [default: the file's]")))]
pub(crate) struct Add {
    /// Minute, hour, day, month and weekday, such as "0 1 * * *"
    #[arg(long, value_name = "PATTERN")]
    cron: String,
    /// The time zone, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Book each run ahead, to end by this time of day, or within a span such as +5h
    #[arg(long, value_name = "TIME")]
    by: Option<String>,
    /// The pipeline to run; see docs/pipelines.md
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
    options: JobOptions,
}

impl Schedule {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => add.run().await,
            Self::List(listing) => list(listing).await,
            Self::Show { id, format } => {
                format.print(&Client::from_env()?.call(GetSchedule { id }).await?, describe)
            }
            Self::Run { id, format } => {
                let call = RunSchedule { id, nonce: Some(uuid::Uuid::new_v4()) };
                let run = Client::from_env()?.call(call).await?;
                format.print(&run, |run| {
                    Vec::from_iter(run.jobs.iter().map(JobId::to_string)).join("\n")
                })
            }
            Self::Pause { id } => change(id, ScheduleChange::Pause).await,
            Self::Resume { id } => change(id, ScheduleChange::Resume).await,
            Self::Remove { id } => change(id, ScheduleChange::Remove).await,
        }
    }
}

impl Add {
    async fn run(self) -> anyhow::Result<()> {
        let Self { cron, tz, by, file, missed, overlap, format, mut options } = self;
        options.read_lists_at_start();
        let PipelineFile { pipeline, deadline, key, cautions } =
            PipelineFile::read(&file, options)?;
        output::notes(cautions);
        if deadline.is_some() || key.is_some() {
            let advice =
                "a schedule gives each run its own deadline and key; leave those out, and use --by";
            return Err(invalid!("{advice}").into());
        }
        let tz = match tz {
            Some(given) => given,
            None => own_zone()?,
        };
        let timetable = Timetable { cron, tz, by, missed, overlap };
        let call = AddSchedule { timetable, pipeline, nonce: Some(uuid::Uuid::new_v4()) };
        let view = client_or_start().await?.call(call).await?;
        output::note(format_args!("its first run is at {}", in_zone_of(&view, view.next_run)));
        format.print(&view, |view| view.id.to_string())
    }
}

fn own_zone() -> Result<String, Invalid> {
    let name = jiff::tz::TimeZone::system().iana_name().map(str::to_owned);
    name.ok_or_else(|| invalid!("this machine's time zone has no name; add --tz"))
}

async fn change(id: ScheduleId, change: ScheduleChange) -> anyhow::Result<()> {
    Ok(Client::from_env()?.call(ChangeSchedule { id, change }).await?)
}

async fn list(listing: Listing) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let fetch = async || Ok(client.call(ListSchedules {}).await?);
    let header = ["ID", "NAME", "USER", "CRON", "NEXT RUN", "BOOKED", "LAST RUN"];
    listing.show(fetch, |schedules| table(header, schedules.iter().map(row))).await
}

fn row(schedule: &ScheduleView) -> [String; 7] {
    let next_run =
        if schedule.paused { "paused".to_owned() } else { in_zone_of(schedule, schedule.next_run) };
    let booking = match schedule.reservation {
        Some(id) => format!("reservation {id}"),
        None => or_dash(schedule.message.as_ref()),
    };
    [
        schedule.id.to_string(),
        schedule.name.clone(),
        schedule.user.to_string(),
        format!("{} ({})", schedule.timetable.cron, schedule.timetable.tz),
        next_run,
        booking,
        or_dash(last_run(schedule)),
    ]
}

fn last_run(schedule: &ScheduleView) -> Option<String> {
    let run = schedule.runs.last()?;
    Some(format!("{}, {}", in_zone_of(schedule, run.due_at), outcome(run, schedule.last_run_state)))
}

fn outcome(run: &ScheduledRun, state: Option<State>) -> String {
    let by_hand = if run.by_hand { "by hand, " } else { "" };
    match (run.jobs.first(), run.jobs.last()) {
        (Some(first), Some(last)) => format!("{by_hand}jobs {first} to {last}: {}", or_dash(state)),
        _ => format!("{}: {}", run.outcome, or_dash(run.message.as_ref())),
    }
}

fn describe(details: &ScheduleDetails) -> String {
    let schedule = &details.view;
    let timetable = &schedule.timetable;
    let mut facts = Facts::default();
    facts.add("schedule", schedule.id);
    facts.add("name", &schedule.name);
    facts.add("user", &schedule.user);
    facts.add("cron", format!("{} ({})", timetable.cron, timetable.tz));
    facts.add_if_some("by", timetable.by.as_ref());
    facts.add("if missed", timetable.missed);
    facts.add("on overlap", timetable.overlap);
    facts.add_if_some("reservation", schedule.reservation);
    facts.add_if_some("message", schedule.message.as_ref());
    facts.add_if_some("next runs", schedule.paused.then_some("none, since it is paused"));
    for (place, &time) in details.next_runs.iter().enumerate() {
        facts.add(if place == 0 { "next runs" } else { "" }, in_zone_of(schedule, time));
    }

    let jobs = table(["JOB", "WAITS FOR", "LIST", "COMMAND"], details.jobs.iter().map(job_row));
    let mut sections = vec![facts.into_table(), jobs];
    if !schedule.runs.is_empty() {
        let row = |run: &ScheduledRun| [in_zone_of(schedule, run.due_at), outcome(run, run.state)];
        sections.push(table(["RUN", "OUTCOME"], schedule.runs.iter().map(row)));
    }
    sections.join("\n\n")
}

fn job_row(job: &ScheduledJob) -> [String; 4] {
    [
        job.name.clone(),
        or_dash((!job.waits_for.is_empty()).then(|| job.waits_for.join(", "))),
        or_dash(job.list.as_ref()),
        or_dash(job.command.as_deref().map(output::command_line)),
    ]
}

/// A time in the schedule's zone, or in UTC if this machine does not know that zone.
fn in_zone_of(schedule: &ScheduleView, time: Timestamp) -> String {
    match jiff::Timestamp::from(time).in_tz(&schedule.timetable.tz) {
        Ok(zoned) => zoned.strftime("%Y-%m-%d %H:%M:%S %Z").to_string(),
        Err(_) => time.to_string(),
    }
}
