//! `squeue`: lists the jobs that wait or run, or their steps.

use std::time::Duration;

use anyhow::ensure;
use rota_client::Client;

use crate::cluster::CLUSTER_NAME;
use crate::format::{self, NULL, host_list, short_duration};
use crate::listing::{Column, Detail, Layout, Part, Row, Selection};
use crate::options::{Options, Syntax};
use crate::process::print;

#[rustfmt::skip]
const SYNTAX: Syntax = Syntax {
    with_value: &[
        "format/o", "Format/O", "sort/S", "iterate/i", "clusters|cluster/M",
        "state|states/t", "user|users/u", "name/n", "partition|partitions/p", "jobs|job/j",
        "account|accounts/A", "qos/q", "nodelist|nodes/w",
    ],
    switches: &[
        "noheader/h", "array/r", "long/l", "start", "steps/s", "me", "only-job-state", "all/a",
        "local", "hide", "noconvert", "array-unique", "priority/P",
    ],
};
const VARIABLES: [(&str, &str); 10] = [
    ("SQUEUE_ACCOUNT", "account"),
    ("SQUEUE_ARRAY", "array"),
    ("SQUEUE_FORMAT", "format"),
    ("SQUEUE_FORMAT2", "Format"),
    ("SQUEUE_NAMES", "name"),
    ("SQUEUE_PARTITION", "partition"),
    ("SQUEUE_QOS", "qos"),
    ("SQUEUE_SORT", "sort"),
    ("SQUEUE_STATES", "state"),
    ("SQUEUE_USERS", "user"),
];
/// Unless it is asked for by id or by name, a job that has ended is listed for this long.
const ENDED_JOB_AGE: Duration = Duration::from_secs(300);

/// The columns that need each job's command.
#[rustfmt::skip]
const OF_COMMAND: &[&str] = &[
    "Command", "WorkDir", "STDIN", "STDOUT", "STDERR", "Dependency", "Feature", "Licenses",
    "NumTasks", "cpus-per-task",
];

#[rustfmt::skip]
static COLUMNS: &[Column<Row>] = &[
    Column("i", "JobArrayID", "JOBID", Row::id),
    Column("A", "JobID", "JOBID", Row::raw_id),
    Column("", "StepID", "STEPID", Row::id),
    Column("F", "ArrayJobID", "ARRAY_JOB_ID", |row| row.job.id.to_string()),
    Column("K", "ArrayTaskID", "ARRAY_TASK_ID", |row| or_na(row.indexes.as_ref())),
    Column("j", "Name", "NAME", Row::name),
    Column("", "StepName", "NAME", Row::name),
    Column("u", "UserName", "USER", |row| row.job.user.to_string()),
    Column("U", "UserID", "UID", |row| or_na(row.owner().map(|(uid, _)| uid))),
    Column("g", "GroupName", "GROUP", |row| or_na(row.owner().map(|(_, group)| group.name))),
    Column("G", "GroupID", "GROUP", |row| or_na(row.owner().map(|(_, group)| group.gid))),
    Column("a", "Account", "ACCOUNT", |row| or_null(row.account())),
    Column("k", "Comment", "COMMENT", |row| or_null(row.comment())),
    Column("q", "QOS", "QOS", Row::qos),
    Column("P", "Partition", "PARTITION", |row| row.job.pool.to_string()),
    Column("", "Cluster", "CLUSTER", |_| CLUSTER_NAME.to_owned()),
    Column("v", "Reservation", "RESERVATION", |row| or_null(row.job.reservation)),
    Column("Q", "PriorityLong", "PRIORITY", |row| row.priority().to_string()),
    Column("p", "Priority", "PRIORITY", |row| format!("{:.14}", f64::from(row.priority()) / 10.0)),
    Column("y", "Nice", "NICE", |row| row.nice().to_string()),

    Column("T", "State", "STATE", |row| row.state().long.to_owned()),
    Column("t", "StateCompact", "ST", |row| row.state().short.to_owned()),
    Column("", "StepState", "STATE", |row| row.state().long.to_owned()),
    Column("r", "Reason", "REASON", |row| row.reason().to_owned()),
    Column("R", "ReasonList", "NODELIST(REASON)", nodes_or_reason),
    Column("", "exit_code", "EXIT_CODE", wait_status),
    Column("", "RestartCnt", "RESTART_COUNT", |row| row.restarts().to_string()),

    Column("M", "TimeUsed", "TIME", |row| short_duration(row.elapsed_s())),
    Column("l", "TimeLimit", "TIME_LIMIT", |row| limit(row.time_limit_s())),
    Column("L", "TimeLeft", "TIME_LEFT", |row| limit(row.time_limit_s().map(|all| all - row.elapsed_s()))),
    Column("", "PendingTime", "PENDING_TIME", |row| (row.waited_s() as u64).to_string()),
    Column("V", "SubmitTime", "SUBMIT_TIME", |row| format::time(row.submitted_at(), "N/A")),
    Column("", "EligibleTime", "ELIGIBLE_TIME", |row| format::time(row.submitted_at(), "N/A")),
    Column("S", "StartTime", "START_TIME", |row| format::time(row.expected_start(), "N/A")),
    Column("e", "EndTime", "END_TIME", end_time),
    Column("", "Deadline", "DEADLINE", |row| format::time(row.job.deadline, "N/A")),

    Column("D", "NumNodes", "NODES", |row| row.node_count().to_string()),
    Column("N", "NodeList", "NODELIST", |row| host_list(&row.nodes())),
    Column("", "Nodes", "NODELIST", |row| host_list(&row.nodes())),
    Column("B", "BatchHost", "EXEC_HOST", |row| row.nodes().first().map_or("n/a", |node| node).to_owned()),
    Column("Y", "SchedNodes", "SCHEDNODES", |_| NULL.to_owned()),
    Column("C", "NumCPUs", "CPUS", |row| row.cpus().to_string()),
    Column("c", "MinCpus", "MIN_CPUS", |row| row.job.request.cpus.to_string()),
    Column("m", "MinMemory", "MIN_MEMORY", |row| row.size(row.job.request.memory_mib)),
    Column("b", "tres-per-node", "TRES_PER_NODE", gpus_per_node),
    Column("", "Gres", "TRES_PER_NODE", gpus_per_node),
    Column("", "tres-alloc", "TRES_ALLOC", Row::resources),
    Column("", "tres", "TRES_ALLOC", Row::resources),
    Column("", "NumTasks", "TASKS", |row| row.task_count().to_string()),
    Column("", "cpus-per-task", "CPUS_PER_TASK", cpus_per_task),

    Column("o", "Command", "COMMAND", |row| or_null(row.command_line())),
    Column("Z", "WorkDir", "WORK_DIR", |row| or_null(row.folder())),
    Column("", "STDIN", "STDIN", |row| row.file(|it| it.input.as_ref()).unwrap_or("/dev/null".to_owned())),
    Column("", "STDOUT", "STDOUT", |row| or_null(row.file(|it| it.output.as_ref()))),
    Column("", "STDERR", "STDERR", |row| or_null(row.file(|it| it.error.as_ref().or(it.output.as_ref())))),
    Column("E", "Dependency", "DEPENDENCY", dependency),
    Column("f", "Feature", "FEATURES", |row| or_null(row.variable("SLURM_JOB_CONSTRAINTS"))),
    Column("W", "Licenses", "LICENSES", |row| or_null(row.variable("SLURM_JOB_LICENSES"))),
];

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("squeue", &VARIABLES)?;
    let layout = Layout::read(&options, COLUMNS, default_format(&options))?;
    let period = options.count("iterate")?;
    let mut client = Client::from_env()?;
    loop {
        let rows = find_rows(&options, &layout, &mut client).await?;
        if !options.is_set("noheader") {
            if options.is_set("long") || period.is_some() {
                print(format::date_line())?;
            }
            let header = layout.header();
            print(if options.is_set("steps") {
                header.replacen(" JOBID", "STEPID", 1)
            } else {
                header
            })?;
        }
        for row in &rows {
            print(layout.line(row))?;
        }
        let Some(seconds) = period else { return Ok(()) };
        print("")?;
        tokio::time::sleep(Duration::from_secs(seconds.into())).await;
    }
}

/// The value that the column of this name has for a row.
pub(super) fn value(name: &str, row: &Row) -> String {
    COLUMNS.iter().find(|column| column.1 == name).expect("there is such a column").3(row)
}

fn default_format(options: &Options) -> &'static str {
    if options.is_set("steps") {
        "%.15i %.8j %.9P %.8u %.9M %N"
    } else if options.is_set("start") {
        "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
    } else if options.is_set("long") {
        "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
    } else {
        "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
    }
}

async fn find_rows(
    options: &Options,
    layout: &Layout<Row>,
    client: &mut Client,
) -> anyhow::Result<Vec<Row>> {
    let words = options.text_words();
    let ids: Vec<_> =
        options.texts("jobs").into_iter().chain(words.iter().map(String::as_str)).collect();
    let mut selection = Selection::new(options, &ids)?;
    let is_live =
        |state: &&str| ["pd", "pending", "r", "running"].contains(&&*state.to_lowercase());
    selection.includes_ended = !selection.states.iter().all(is_live);
    if options.is_set("start") && selection.states.is_empty() {
        selection.states.push("PENDING");
    }
    let has_one_id = selection.ids().len() == 1;
    let mut jobs = selection.jobs(client).await?;
    ensure!(
        !has_one_id || !selection.ids().is_empty(),
        "slurm_load_jobs error: Invalid job id specified"
    );
    if ids.is_empty() && !options.is_set("name") {
        let long_ago = format::now().before(ENDED_JOB_AGE);
        jobs.retain(|job| job.finished_at.is_none_or(|end| end > long_ago));
    }

    let steps = options.is_set("steps");
    let detail = Detail {
        row_per_task: options.is_set("array"),
        steps,
        command: layout.shows_any(OF_COMMAND),
    };
    let mut rows = selection.rows(client, jobs, detail).await?;
    if steps {
        rows.retain(|row| !matches!(row.part, Part::Allocation) && row.is_in(&["RUNNING"]));
    }
    if options.is_set("noconvert") {
        for row in &mut rows {
            row.unit = Some('M');
        }
    }
    Layout::sort(options, COLUMNS, &["MinMemory"], &mut rows)?;
    Ok(rows)
}

fn or_null(value: Option<impl ToString>) -> String {
    value.map_or(NULL.to_owned(), |value| value.to_string())
}

fn or_na(value: Option<impl ToString>) -> String {
    value.map_or("N/A".to_owned(), |value| value.to_string())
}

fn limit(seconds: Option<f64>) -> String {
    seconds.map_or("UNLIMITED".to_owned(), short_duration)
}

fn end_time(row: &Row) -> String {
    format::time(row.expected_end(), if row.is_pending() { "N/A" } else { "NONE" })
}

fn nodes_or_reason(row: &Row) -> String {
    if row.is_pending() || row.is_in(&["FAILED", "TIMEOUT", "OUT_OF_MEMORY"]) {
        format!("({})", row.reason())
    } else {
        host_list(&row.nodes())
    }
}

/// As `wait(2)` gives it.
fn wait_status(row: &Row) -> String {
    let (code, signal) = row.exit_status();
    (code << 8 | signal).to_string()
}

fn gpus_per_node(row: &Row) -> String {
    or_na(
        (row.gpus() > 0)
            .then(|| format!("gres:gpu:{}", row.gpus().div_ceil(row.node_count().max(1)))),
    )
}

fn cpus_per_task(row: &Row) -> String {
    row.settings().and_then(|settings| settings.layout.cpus_per_task).unwrap_or(1).to_string()
}

/// What it was submitted with, for as long as it waits for that.
fn dependency(row: &Row) -> String {
    or_null(
        row.variable("SLURM_JOB_DEPENDENCY")
            .filter(|_| row.is_pending() && row.job.started_at.is_none()),
    )
}
