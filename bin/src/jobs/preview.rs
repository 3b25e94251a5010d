//! What `rota submit --dry-run` prints.

use rota_model::Resources;
use rota_model::report::JobPreview;
use rota_model::units::Span;

use crate::output::{Facts, command_line};

pub(super) fn describe(job: &JobPreview) -> String {
    let request = Resources { amount: job.request.amount(), named: job.request.named.clone() };
    let time_limit = job.time_limit_s.map(|seconds| Span::secs(seconds.ceil() as u64));
    let mut facts = Facts::default();
    facts.add("name", &job.name);
    facts.add("pool", &job.pool);
    facts.add_if_some("tasks", job.tasks);
    if let Some(path) = &job.list_at_start {
        facts.add("tasks", format_args!("from {path}, when it starts"));
    }
    facts.add("each needs", request);
    facts.add_if_some("time limit", time_limit);
    if !job.waits_for.is_empty() {
        facts.add("waits for", job.waits_for.join(", "));
    }
    facts.add("folder", &job.folder);
    facts.add_if_some("output", job.output.as_ref());
    for (place, command) in job.commands.iter().enumerate() {
        facts.add(if place == 0 { "command" } else { "" }, command_line(command));
    }
    let not_shown = (job.tasks.unwrap_or(0) as usize).saturating_sub(job.commands.len());
    if job.commands.len() > 1 && not_shown > 0 {
        facts.add("", format_args!("and {not_shown} more"));
    }
    facts.into_table()
}
