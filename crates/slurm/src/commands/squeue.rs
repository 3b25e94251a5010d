//! `squeue`: lists the jobs that wait or run.

use rota_client::Client;

use crate::format::fill;
use crate::listing::Selection;
use crate::options::Syntax;
use crate::process::{own_arguments, own_user, print};

const SYNTAX: Syntax = Syntax {
    with_value: &[
        "format/o",
        "states/t",
        "user/u",
        "name/n",
        "partition/p",
        "jobs/j",
        "clusters/M",
    ],
    switches: &["noheader/h", "array/r", "me", "only-job-state", "all/a"],
};
const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const DEFAULT_STATES: [&str; 2] = ["PENDING", "RUNNING"];

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse("squeue", own_arguments())?;
    let mut client = Client::from_env()?;
    let mut selection = Selection::new(&options, &options.list("jobs"))?;
    let mut states = options.list("states");
    if states.is_empty() {
        states = DEFAULT_STATES.to_vec();
    } else {
        selection.includes_ended = true;
    }
    let mut jobs = selection.jobs(&mut client).await?;
    if options.is_set("me") {
        let me = own_user();
        jobs.retain(|job| job.user == me);
    }
    let rows = selection.rows(&mut client, jobs, options.is_set("array")).await?;

    let format = options.text("format").unwrap_or(DEFAULT_FORMAT);
    // Even unprinted, the header shows whether the format is good.
    let header = fill(format, |letter| Some(column(letter)?.heading.to_owned()))?;
    if !options.is_set("noheader") {
        print(header)?;
    }
    for row in rows.iter().filter(|row| row.is_in(&states)) {
        print(fill(format, |letter| row.field(column(letter)?.field))?)?;
    }
    Ok(())
}

/// What one letter of a format shows.
struct Column {
    field: &'static str,
    heading: &'static str,
}

fn column(letter: char) -> Option<Column> {
    let (field, heading) = match letter {
        'i' => ("jobid", "JOBID"),
        'A' => ("jobidraw", "JOBID"),
        'F' => ("arrayjobid", "ARRAY_JOB_ID"),
        'K' => ("arraytaskid", "ARRAY_TASK_ID"),
        'j' => ("jobname", "NAME"),
        'u' => ("user", "USER"),
        'a' => ("account", "ACCOUNT"),
        'k' => ("comment", "COMMENT"),
        'P' => ("partition", "PARTITION"),
        'T' => ("state", "STATE"),
        't' => ("statecompact", "ST"),
        'M' => ("elapsed", "TIME"),
        'l' => ("timelimit", "TIME_LIMIT"),
        'D' => ("nnodes", "NODES"),
        'C' => ("ncpus", "CPUS"),
        'm' => ("reqmem", "MIN_MEMORY"),
        'N' => ("nodelist", "NODELIST"),
        'r' => ("reason", "REASON"),
        'R' => ("reasonlist", "NODELIST(REASON)"),
        'V' => ("submit", "SUBMIT_TIME"),
        'S' => ("start", "START_TIME"),
        'e' => ("end", "END_TIME"),
        _ => return None,
    };
    Some(Column { field, heading })
}
