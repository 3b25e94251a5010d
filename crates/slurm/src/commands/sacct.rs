//! `sacct`: lists jobs and their steps, including those that have ended.

use rota_client::Client;
use rota_model::{Invalid, Timestamp, invalid};

use crate::cluster::CLUSTER_NAME;
use crate::format::{self, SIZE_UNITS, cpu_time, duration, host_list};
use crate::listing::{Detail, Field, Part, Row, Selection, Style, Table};
use crate::options::{Options, Syntax};
use crate::process::{own_user, variable};
use crate::times::{self, Tense};
use crate::units::MINUTE_S;

#[rustfmt::skip]
const SYNTAX: Syntax = Syntax {
    with_value: &[
        "format|fields/o", "delimiter", "units", "clusters|cluster/M", "starttime/S", "endtime/E",
        "jobs/j", "user|uid/u", "name", "partition/r", "state/s", "account|accounts/A", "qos/q",
        "nodelist/N",
    ],
    switches: &[
        "noheader/n", "parsable2/P", "parsable/p", "allocations/X", "allusers/a", "array",
        "brief/b", "long/l", "helpformat/e", "noconvert", "duplicates/D", "allclusters/L", "local",
    ],
};
const DEFAULT_FIELDS: &str = "JobID JobName Partition Account AllocCPUS State ExitCode";
const BRIEF_FIELDS: &str = "JobID State ExitCode";
const LONG_FIELDS: &str = "JobID JobIDRaw JobName Partition MaxRSS AveCPU NTasks AllocCPUS Elapsed \
                           State ExitCode ReqMem ReqTRES AllocTRES";
/// The fields that need each job's command.
const OF_COMMAND: &[&str] = &["WorkDir", "StdIn", "StdOut", "StdErr", "Constraints"];

/// Where one name is the start of another, the shorter comes first.
#[rustfmt::skip]
pub(super) static FIELDS: &[Field<Row>] = &[
    Field("JobID", -12, Row::id),
    Field("JobIDRaw", -12, Row::raw_id),
    Field("JobName", 10, Row::name),
    Field("User", 9, |row| row.of_allocation(&row.job.user)),
    Field("UID", 6, |row| row.of_allocation(text(row.owner().map(|(uid, _)| uid)))),
    Field("Group", 9, |row| row.of_allocation(text(row.owner().map(|(_, group)| group.name)))),
    Field("GID", 6, |row| row.of_allocation(text(row.owner().map(|(_, group)| group.gid)))),
    Field("Account", 10, |row| text(row.account())),
    Field("Partition", 10, |row| row.of_allocation(&row.job.pool)),
    Field("QOS", 10, |row| row.of_allocation(row.qos())),
    Field("Cluster", 10, |_| CLUSTER_NAME.to_owned()),
    Field("Comment", 14, |row| row.of_allocation(text(row.comment()))),
    Field("Priority", 10, |row| row.of_allocation(row.priority())),
    Field("Reservation", 20, |row| row.of_allocation(text(row.job.reservation))),

    Field("State", 10, |row| row.state().long.to_owned()),
    Field("ExitCode", 8, Row::exit_code),
    Field("DerivedExitCode", 15, |row| row.of_allocation(row.exit_code())),
    Field("Reason", 22, |row| row.of_allocation(row.reason())),
    Field("Restarts", 8, |row| row.of_allocation(row.restarts())),

    Field("Submit", 19, |row| time(row.submitted_at())),
    Field("Eligible", 19, |row| time(row.submitted_at())),
    Field("Start", 19, |row| format::time(row.started_at(), if row.is_pending() { "Unknown" } else { "None" })),
    Field("End", 19, |row| time(row.ended_at())),
    Field("Elapsed", 10, |row| duration(row.elapsed_s())),
    Field("ElapsedRaw", 10, |row| (row.elapsed_s() as u64).to_string()),
    Field("Planned", 10, |row| row.of_allocation(duration(row.waited_s()))),
    Field("Reserved", 10, |row| row.of_allocation(duration(row.waited_s()))),
    Field("Suspended", 10, |_| duration(0.0)),
    Field("Timelimit", 10, |row| limit(row, duration)),
    Field("TimelimitRaw", 12, |row| limit(row, |seconds| (seconds as u64).div_ceil(MINUTE_S).to_string())),

    Field("NodeList", 15, node_list),
    Field("NNodes", 8, |row| row.node_count().to_string()),
    Field("AllocCPUS", 10, |row| row.cpus().to_string()),
    Field("AllocNodes", 10, |row| row.node_count().to_string()),
    Field("AllocTRES", 10, |row| text(row.started_at().map(|_| row.resources()))),
    Field("NCPUS", 10, |row| row.cpus().to_string()),
    Field("NTasks", 8, |row| of_step(row, row.task_count())),
    Field("ReqCPUS", 8, |row| row.cpus().to_string()),
    Field("ReqMem", 10, |row| row.of_allocation(row.size(row.memory_mib()))),
    Field("ReqNodes", 8, |row| row.node_count().to_string()),
    Field("ReqTRES", 10, |row| row.of_allocation(row.resources())),

    Field("CPUTime", 10, |row| duration(granted_cpu_s(row) as f64)),
    Field("CPUTimeRAW", 10, |row| granted_cpu_s(row).to_string()),
    Field("TotalCPU", 10, |row| cpu_time(row.cpu_s())),
    Field("AveCPU", 10, |row| of_step(row, duration(row.cpu_s() / f64::from(row.task_count().max(1))))),
    Field("MaxRSS", 10, max_rss),
    Field("AveRSS", 10, |row| if row.task_count() == 1 { of_step(row, max_rss(row)) } else { String::new() }),

    Field("WorkDir", 20, |row| row.of_allocation(text(row.folder()))),
    Field("StdIn", 20, |row| row.of_allocation(text(row.file(|it| it.input.as_ref())))),
    Field("StdOut", 20, |row| row.of_allocation(text(row.file(|it| it.output.as_ref())))),
    Field("StdErr", 20, |row| row.of_allocation(text(row.file(|it| it.error.as_ref())))),
    Field("Constraints", 19, |row| row.of_allocation(text(row.variable("SLURM_JOB_CONSTRAINTS")))),

    // Rota does not keep these. They are blank, as they are where Slurm gathers no such figure.
    Field("UserCPU", 10, blank), Field("SystemCPU", 10, blank), Field("AveCPUFreq", 10, blank),
    Field("MinCPU", 10, blank), Field("MinCPUNode", 10, blank), Field("MinCPUTask", 10, blank),
    Field("MaxRSSNode", 10, blank), Field("MaxRSSTask", 10, blank),
    Field("MaxVMSize", 10, blank), Field("AveVMSize", 10, blank),
    Field("MaxVMSizeNode", 14, blank), Field("MaxVMSizeTask", 14, blank),
    Field("MaxPages", 8, blank), Field("AvePages", 10, blank),
    Field("MaxDiskRead", 12, blank), Field("AveDiskRead", 12, blank),
    Field("MaxDiskWrite", 12, blank), Field("AveDiskWrite", 12, blank),
    Field("ConsumedEnergy", 14, blank), Field("ConsumedEnergyRaw", 17, blank),
    Field("TRESUsageInAve", 14, blank), Field("TRESUsageInMax", 14, blank),
    Field("TRESUsageInTot", 14, blank), Field("TRESUsageOutTot", 15, blank),
    Field("AdminComment", 14, blank), Field("SystemComment", 14, blank), Field("Flags", 19, blank),
    Field("Layout", 9, blank), Field("SubmitLine", 20, blank), Field("WCKey", 10, blank),
];

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("sacct", &[])?;
    if options.is_set("helpformat") {
        return Field::print_names(FIELDS);
    }
    if let Some(word) = options.text_words().first() {
        return Err(invalid!("sacct takes no argument such as {word:?}; name a job with -j").into());
    }
    let table = read_table(&options)?;
    let unit = read_unit(&options)?;

    let mut selection = Selection::new(&options, &options.texts("jobs"))?;
    let has_ids = !selection.ids().is_empty();
    selection.includes_ended = true;
    if options.is_set("allusers") {
        selection.users.clear();
    } else if selection.users.is_empty() && !has_ids {
        selection.users.push(own_user());
    }
    let period = Period::read(&options, has_ids)?;
    let mut client = Client::from_env()?;
    let mut jobs = selection.jobs(&mut client).await?;
    jobs.retain(|job| period.overlaps(job.submitted_at, job.finished_at));

    let detail = Detail {
        row_per_task: options.is_set("array"),
        steps: !options.is_set("allocations"),
        command: table.shows_any(OF_COMMAND),
    };
    let mut rows = selection.rows(&mut client, jobs, detail).await?;
    rows.retain(|row| {
        period.overlaps(row.job.submitted_at, row.task.finished_at.filter(|_| !row.is_pending()))
    });
    // Snakemake looks for `12_3` among the raw ids of the jobs with its name.
    let needs_indexes = options.is_set("name") && !table.shows_any(&["JobID"]);
    for row in &mut rows {
        row.unit = unit;
        row.shows_index_as_raw_id = needs_indexes;
    }
    table.print(&Style::read(&options), &rows)
}

fn read_table(options: &Options) -> Result<Table<Row>, Invalid> {
    let from_variable = variable("SACCT_FORMAT").replace(',', " ");
    let mut formats = options.list("format");
    if options.is_set("brief") {
        formats.insert(0, BRIEF_FIELDS);
    } else if options.is_set("long") {
        formats.insert(0, LONG_FIELDS);
    } else if formats.is_empty() {
        formats.push(if from_variable.is_empty() { DEFAULT_FIELDS } else { &from_variable });
    }
    Table::read(&formats, FIELDS)
}

/// The unit of sizes, from `--units` or `--noconvert`.
pub(super) fn read_unit(options: &Options) -> Result<Option<char>, Invalid> {
    let unit = options.read("units", |text| {
        let unit = SIZE_UNITS.into_iter().find(|&unit| text.to_uppercase().starts_with(unit));
        unit.ok_or_else(|| invalid!("{text:?} is no unit; write K, M, G, T or P"))
    })?;
    Ok(unit.or(options.is_set("noconvert").then_some('M')))
}

/// The span of time in which a job must have waited or run. Either end may be open.
struct Period {
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl Period {
    /// Unless the options say otherwise or name their jobs, it is today.
    fn read(options: &Options, has_ids: bool) -> Result<Self, Invalid> {
        let past_time = |text: &str| times::read(text, Tense::Past);
        let mut start = options.read("starttime", past_time)?;
        if start.is_none() && !has_ids {
            start = Some(past_time("today")?);
        }
        Ok(Self { start, end: options.read("endtime", past_time)? })
    }

    fn overlaps(&self, submitted_at: Timestamp, ended_at: Option<Timestamp>) -> bool {
        let ended_before = ended_at.zip(self.start).is_some_and(|(at, start)| at < start);
        let came_after = self.end.is_some_and(|end| submitted_at > end);
        !ended_before && !came_after
    }
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn time(time: Option<Timestamp>) -> String {
    format::time(time, "Unknown")
}

fn blank(_: &Row) -> String {
    String::new()
}

fn of_step(row: &Row, value: impl ToString) -> String {
    text((!matches!(row.part, Part::Allocation)).then_some(value))
}

fn limit(row: &Row, write: fn(f64) -> String) -> String {
    row.of_allocation(row.time_limit_s().map_or("UNLIMITED".to_owned(), write))
}

fn node_list(row: &Row) -> String {
    let nodes = row.nodes();
    if nodes.is_empty() { "None assigned".to_owned() } else { host_list(&nodes) }
}

fn granted_cpu_s(row: &Row) -> u64 {
    row.cpus().saturating_mul(row.elapsed_s() as u64)
}

fn max_rss(row: &Row) -> String {
    text(row.max_rss_mib().map(|mib| row.size(mib)))
}
