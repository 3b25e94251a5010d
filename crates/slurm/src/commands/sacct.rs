//! `sacct`: lists jobs, including those that have ended.

use jiff::civil::Time;
use jiff::tz::TimeZone;
use rota_client::{Client, JobView};
use rota_model::units::parse_time;
use rota_model::{Invalid, Timestamp, invalid};

use crate::format::{self, Cell};
use crate::listing::{Row, Selection};
use crate::options::{Options, Syntax};
use crate::process::{own_arguments, own_user, print};

#[rustfmt::skip]
const SYNTAX: Syntax = Syntax {
    with_value: &[
        "format/o", "jobs/j", "user/u", "name", "partition/r", "state/s",
        "starttime/S", "endtime/E", "clusters/M", "delimiter",
    ],
    switches: &["noheader/n", "parsable2/P", "parsable/p", "allocations/X", "allusers/a", "array"],
};
const DEFAULT_COLUMNS: [&str; 7] =
    ["JobID%-12", "JobName", "Partition", "Account", "AllocCPUS", "State", "ExitCode"];
const DEFAULT_WIDTH: &str = "10";
/// The line under a heading is cut from one this long.
const LONGEST_RULE: usize = 1024;

pub(crate) async fn run() -> anyhow::Result<()> {
    // Snakemake passes a shell's `| tail -1` as plain arguments.
    let options = SYNTAX.parse("sacct", own_arguments().take_while(|word| word != "|"))?;
    let mut client = Client::from_env()?;
    let mut selection = Selection::new(&options, &options.list("jobs"))?;
    selection.includes_ended = true;
    let period = Period::read(&options, selection.has_ids())?;
    let mut jobs = selection.jobs(&mut client).await?;
    jobs.retain(|job| period.overlaps(job));
    if !options.is_set("allusers") && options.text("user").is_none() && !selection.has_ids() {
        let me = own_user();
        jobs.retain(|job| job.user == me);
    }
    let rows = selection.rows(&mut client, jobs, options.is_set("array")).await?;

    let table = Table::read(&options)?;
    if !options.is_set("noheader") {
        table.print_header()?;
    }
    let states = options.list("state");
    for row in rows.iter().filter(|row| states.is_empty() || row.is_in(&states)) {
        table.print_line(|column| row.field(&column.field).unwrap_or_default())?;
    }
    Ok(())
}

/// The span of time in which a job must have waited or run. Either end may be open.
struct Period {
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl Period {
    /// Unless the options say otherwise or name their jobs, it is today.
    fn read(options: &Options, has_ids: bool) -> Result<Self, Invalid> {
        let local_time = |text: &str| parse_time(text, format::now(), &TimeZone::system());
        let mut start = options.read("starttime", local_time)?;
        if start.is_none() && !has_ids {
            start = start_of_today();
        }
        Ok(Self { start, end: options.read("endtime", local_time)? })
    }

    fn overlaps(&self, job: &JobView) -> bool {
        let ended_before = job.finished_at.zip(self.start).is_some_and(|(at, start)| at < start);
        let came_after = self.end.is_some_and(|end| job.submitted_at > end);
        !ended_before && !came_after
    }
}

fn start_of_today() -> Option<Timestamp> {
    let zone = TimeZone::system();
    let today = zone.to_datetime(format::now().into()).date();
    zone.to_timestamp(today.to_datetime(Time::MIN)).ok().map(Timestamp::from)
}

/// How the rows are printed.
struct Table<'a> {
    columns: Vec<Column<'a>>,
    /// Cells are not padded, for a program to read.
    is_parsable: bool,
    separator: &'a str,
    line_end: &'a str,
}

struct Column<'a> {
    /// The name of its field, as the user wrote it.
    heading: &'a str,
    field: String,
    cell: Cell,
}

impl<'a> Table<'a> {
    fn read(options: &'a Options) -> Result<Self, Invalid> {
        let mut formats = options.list("format");
        if formats.is_empty() {
            formats = DEFAULT_COLUMNS.to_vec();
        }
        let is_parsable = options.is_set("parsable") || options.is_set("parsable2");
        let delimiter = options.text("delimiter").unwrap_or("|");
        let columns = formats.into_iter().map(|format| Column::read(format, is_parsable));
        Ok(Self {
            columns: columns.collect::<Result<_, _>>()?,
            is_parsable,
            separator: if is_parsable { delimiter } else { " " },
            line_end: if options.is_set("parsable") { delimiter } else { "" },
        })
    }

    fn print_header(&self) -> anyhow::Result<()> {
        self.print_line(|column| column.heading.to_owned())?;
        if !self.is_parsable {
            self.print_line(|_| "-".repeat(LONGEST_RULE))?;
        }
        Ok(())
    }

    fn print_line(&self, text_in: impl Fn(&Column) -> String) -> anyhow::Result<()> {
        let cells: Vec<_> =
            self.columns.iter().map(|column| column.cell.fit(&text_in(column))).collect();
        print(cells.join(self.separator) + self.line_end)
    }
}

impl<'a> Column<'a> {
    /// Reads `FIELD[%[-]WIDTH]`. A minus aligns to the left.
    fn read(format: &'a str, is_parsable: bool) -> Result<Self, Invalid> {
        let (heading, width) = format.split_once('%').unwrap_or((format, DEFAULT_WIDTH));
        let field = heading.to_lowercase();
        if !Row::has_field(&field) {
            return Err(invalid!("the field {heading} is not supported"));
        }
        let cell = Cell {
            width: if is_parsable { 0 } else { width.trim_start_matches('-').parse().unwrap_or(0) },
            aligns_right: !width.starts_with('-'),
        };
        Ok(Self { heading, field, cell })
    }
}
