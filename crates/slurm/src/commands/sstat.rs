//! `sstat`: what the running steps of a job use.

use anyhow::ensure;
use rota_client::Client;
use rota_model::invalid;

use super::sacct::{FIELDS, read_unit};
use crate::listing::{Detail, Field, Part, Selection, Style, Table};
use crate::options::Syntax;

const SYNTAX: Syntax = Syntax {
    with_value: &["format|fields/o", "jobs/j", "units"],
    switches: &[
        "allsteps/a",
        "noheader/n",
        "parsable/p",
        "parsable2/P",
        "helpformat/e",
        "noconvert",
    ],
};
const DEFAULT_FIELDS: &str = "JobID MaxRSS AveRSS AveCPU NTasks NodeList";

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("sstat", &[])?;
    if options.is_set("helpformat") {
        return Field::print_names(FIELDS);
    }
    let formats = options.list("format");
    let table = Table::read(if formats.is_empty() { &[DEFAULT_FIELDS] } else { &formats }, FIELDS)?;
    let mut ids = options.text_words();
    ids.extend(options.texts("jobs").into_iter().map(str::to_owned));
    if ids.is_empty() {
        return Err(invalid!("name a job with -j").into());
    }

    let mut client = Client::from_env()?;
    let mut selection = Selection::new(&options, &ids)?;
    let jobs = selection.jobs(&mut client).await?;
    let mut rows =
        selection.rows(&mut client, jobs, Detail { steps: true, ..Detail::default() }).await?;
    rows.retain(|row| row.is_in(&["RUNNING"]));
    ensure!(!rows.is_empty(), "nothing of job {} is running; see `sacct`", ids.join(","));

    let names_steps = selection.ids().iter().any(|id| id.step.is_some());
    let shows_all = options.is_set("allsteps") || names_steps;
    let mut shown = Vec::new();
    for task in
        rows.chunk_by(|one, next| one.job.id == next.job.id && one.task.index == next.task.index)
    {
        let steps: Vec<_> =
            task.iter().filter(|row| !matches!(row.part, Part::Allocation)).collect();
        let first_step = steps.iter().find(|row| matches!(row.part, Part::Step(_)));
        match first_step.or(steps.first()) {
            // A job that did not come from `sbatch` has no script to show.
            None => shown.push(task[0].clone()),
            Some(_) if shows_all => shown.extend(steps.into_iter().cloned()),
            Some(&first) => shown.push(first.clone()),
        }
    }
    let unit = read_unit(&options)?;
    for row in &mut shown {
        row.unit = unit;
    }
    table.print(&Style::read(&options), &shown)
}
