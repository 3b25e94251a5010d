//! The text of a message, with its headers. Users' text stays text in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use rota_lifecycle::notices::Letter;
use rota_model::report::FailureGroup;
use rota_model::units::Span;
use rota_model::view::{JobView, Reason, State};
use rota_model::{JobId, Timestamp};

use crate::tags;

/// The most letters of a name in a subject.
const NAME_LETTERS: usize = 60;
/// SMTP carries lines of up to 998 bytes.
const LINE_BYTES: usize = 900;
/// An encoded word of a header has at most 75 letters, and a byte may take three.
const WORD_BYTES: usize = 18;

/// What a message needs besides its letters.
pub(super) struct Context {
    /// For some of the jobs that have failed tasks.
    pub(super) failures: BTreeMap<JobId, Vec<FailureGroup>>,
    pub(super) zone: TimeZone,
    pub(super) web_url: Option<String>,
}

/// A whole message, as `sendmail -t` reads it. The letters all have the same addresses.
pub(super) fn compose(letters: &[Letter], context: &Context) -> String {
    let (subject, mut lines) = match letters {
        [letter] => (headline(letter), facts(letter, context)),
        _ => digest(letters),
    };
    for job in letters.iter().flat_map(|letter| &letter.jobs) {
        if let Some(groups) = context.failures.get(&job.id) {
            lines.extend(explanation(job, groups, context));
        }
    }
    if let [letter] = letters {
        lines.extend(advice(letter));
    }

    let mut text = format!(
        "To: {}\nSubject: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
         Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n",
        letters[0].to.join(",\n "),
        as_header(&format!("[rota] {subject}"))
    );
    for line in lines {
        text.push_str(&as_body_line(&line));
        text.push('\n');
    }
    text
}

/// Such as "job 12 (sweep) failed: 5 of 500 tasks".
fn headline(letter: &Letter) -> String {
    let first = &letter.jobs[0];
    let what = if letter.is_about_pipeline {
        let name = first.tags.get(tags::PIPELINE).map_or("", String::as_str);
        format!("pipeline {}", shortened(name))
    } else {
        format!("job {} ({})", first.id, shortened(&first.name))
    };
    if !letter.occasion.is_end {
        return format!("{what} has started");
    }
    let job = culprit(letter).unwrap_or(first);
    match job.state {
        State::Failed if letter.is_about_pipeline => {
            format!("{what} failed at {} (job {}): {}", shortened(&job.name), job.id, cause(job))
        }
        State::Failed => format!("{what} failed: {}", cause(job)),
        State::Cancelled => format!("{what} was cancelled"),
        state => format!("{what} {state}"),
    }
}

/// The job that went wrong by itself, and not because one before it did.
fn culprit(letter: &Letter) -> Option<&Arc<JobView>> {
    let has_failed_itself =
        |job: &JobView| job.state == State::Failed && job.reason != Some(Reason::DependencyFailed);
    let jobs = || letter.jobs.iter();
    jobs()
        .find(|job| has_failed_itself(job))
        .or_else(|| jobs().find(|job| job.state == State::Cancelled))
        .or_else(|| jobs().find(|job| job.state == State::Failed))
}

/// Why a job failed, in a few words.
fn cause(job: &JobView) -> String {
    match (job.reason, job.exit_code) {
        _ if job.tasks.failed > 0 && job.tasks.total() > 1 => {
            format!("{} of {} tasks", job.tasks.failed, job.tasks.total())
        }
        (Some(Reason::ExitCode), Some(code)) => format!("exit code {code}"),
        (Some(reason), _) => reason.to_string(),
        (None, _) => "no cause is known".to_owned(),
    }
}

fn facts(letter: &Letter, context: &Context) -> Vec<String> {
    let first = &letter.jobs[0];
    let local = |time: Timestamp| {
        let zoned = jiff::Timestamp::from(time).to_zoned_datetime(context.zone.clone());
        zoned.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    };
    let mut lines = vec![format!("User:       {}", first.user)];
    if let Some(schedule) = first.tags.get(tags::SCHEDULE) {
        lines.push(format!("Schedule:   {schedule}"));
    }
    lines.push(format!("Submitted:  {}", local(first.submitted_at)));
    let started = letter.jobs.iter().filter_map(|job| job.started_at).min();
    lines.extend(started.map(|time| format!("Started:    {}", local(time))));
    if letter.occasion.is_end {
        let took = started.map(|start| Span::secs(letter.occasion.at.since(start).as_secs()));
        let took = took.map(|span| format!(", after {span}")).unwrap_or_default();
        lines.push(format!("Ended:      {}{took}", local(letter.occasion.at)));
        lines.push(String::new());
        for job in &letter.jobs {
            lines.extend(outcome(job));
        }
    }
    lines
}

fn outcome(job: &JobView) -> Vec<String> {
    let result = match job.state {
        State::Failed => format!("failed: {}", cause(job)),
        state => state.to_string(),
    };
    let mut lines = vec![format!("Job {} ({}), in pool {}: {result}", job.id, job.name, job.pool)];
    let tasks = job.tasks;
    if tasks.total() > 1 && job.started_at.is_some() {
        let (succeeded, failed, cancelled) = (tasks.succeeded, tasks.failed, tasks.cancelled);
        lines.push(format!(
            "  tasks: {succeeded} succeeded, {failed} failed, {cancelled} cancelled"
        ));
    }
    lines.extend(job.message.iter().map(|message| format!("  {message}")));
    lines
}

/// The subject and the lines of a message that stands for many.
fn digest(letters: &[Letter]) -> (String, Vec<String>) {
    let has_failed = |letter: &&Letter| {
        letter.occasion.is_end && letter.jobs.iter().any(|job| job.state == State::Failed)
    };
    let failed = letters.iter().filter(has_failed).count();
    let subject =
        format!("{} reports on jobs of {}, {failed} of failure", letters.len(), letters[0].user());
    let mut lines = vec!["These came too fast for a message each.".to_owned(), String::new()];
    lines.extend(letters.iter().map(headline));
    (subject, lines)
}

fn explanation(job: &JobView, groups: &[FailureGroup], context: &Context) -> Vec<String> {
    let mut lines = vec![String::new(), format!("Why job {} ({}) failed:", job.id, job.name)];
    for group in groups {
        lines.extend(group.to_string().lines().map(|line| format!("  {line}")));
    }
    lines.extend(context.web_url.iter().map(|url| format!("  {url}/jobs/{}", job.id)));
    lines
}

fn advice(letter: &Letter) -> Vec<String> {
    let job = culprit(letter).filter(|job| letter.occasion.is_end && job.state == State::Failed);
    let Some(job) = job else { return Vec::new() };
    let unfinished = letter.jobs.iter().filter(|job| job.state != State::Succeeded);
    let ids: Vec<_> = unfinished.map(|job| job.id.to_string()).collect();
    vec![
        String::new(),
        format!("To see more:   rota job {0}; rota logs {0} --failed", job.id),
        format!("To try again:  rota retry {}", ids.join(" ")),
    ]
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(NAME_LETTERS) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.to_owned(),
    }
}

/// Spells out control characters, so that text cannot begin a header or a line of its own.
fn without_controls(text: &str) -> String {
    let mut plain = String::new();
    for letter in text.chars() {
        if letter.is_control() && letter != '\t' {
            plain.extend(letter.escape_default());
        } else {
            plain.push(letter);
        }
    }
    plain
}

/// What is not plain ASCII, or would be taken for encoded, goes in the encoded words of RFC 2047.
fn as_header(text: &str) -> String {
    let text = without_controls(text);
    let mut rest = &text[..text.floor_char_boundary(LINE_BYTES)];
    if rest.is_ascii() && !rest.contains("=?") {
        return rest.to_owned();
    }
    let mut words = Vec::new();
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.floor_char_boundary(WORD_BYTES));
        let encode = |byte: u8| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).to_string()
            } else {
                format!("={byte:02X}")
            }
        };
        words.push(format!("=?utf-8?Q?{}?=", word.bytes().map(encode).collect::<String>()));
        rest = after;
    }
    words.join("\n ")
}

/// A line without control characters, cut to what SMTP carries.
///
/// Every line with a user's text has words or spaces before that, so none is the lone dot at which
/// `sendmail` stops reading.
fn as_body_line(line: &str) -> String {
    let mut line = without_controls(line);
    if line.len() > LINE_BYTES {
        line.truncate(line.floor_char_boundary(LINE_BYTES));
        line.push_str("...");
    }
    line
}
