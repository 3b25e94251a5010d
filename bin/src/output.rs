//! Data goes to stdout, and all else to stderr. Users' text reaches a terminal as text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use jiff::tz::TimeZone;
use rota_model::units::Span;
use rota_model::{Name, Timestamp};
use serde::Serialize;

const WATCH_PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
const SPACES_BETWEEN_COLUMNS: u16 = 2;
/// A time that is shorter than this is shown with its hundredths.
const SHORT_TIME: Duration = Duration::from_secs(10);

// The `--json` option of a command that prints data.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print one JSON document
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    pub(crate) fn print<T: Serialize + ?Sized>(
        self,
        data: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        if self.json { json(data) } else { line(as_text(data)) }
    }
}

// The `--json` and `--watch` options of a command that shows the cluster's state.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Listing {
    #[command(flatten)]
    pub(crate) format: Format,
    /// Show it afresh every second
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

impl Listing {
    /// Fetches and prints once, or with `--watch` until it is interrupted.
    pub(crate) async fn show<T: Serialize>(
        self,
        mut fetch: impl AsyncFnMut() -> anyhow::Result<T>,
        as_text: impl Fn(&T) -> String,
    ) -> anyhow::Result<()> {
        loop {
            let data = fetch().await?;
            if self.watch && io::stdout().is_terminal() {
                bytes(CLEAR_SCREEN)?;
            }
            self.format.print(&data, &as_text)?;
            if !self.watch {
                return Ok(());
            }
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }
}

pub(crate) fn json<T: Serialize + ?Sized>(data: &T) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(data)?)
}

pub(crate) fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(crate) fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    Ok(stdout.flush()?)
}

/// Tells the user something, on stderr.
pub(crate) fn note(text: impl Display) {
    // If stderr is gone, there is nowhere to say so.
    _ = writeln!(io::stderr(), "rota: {}", plain_lines(&text.to_string()));
}

pub(crate) fn notes(texts: impl IntoIterator<Item = impl Display>) {
    for text in texts {
        note(text);
    }
}

/// Whether this failed because the reader of stdout has gone, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref::<csv::Error>().map(csv::Error::kind) {
        Some(csv::ErrorKind::Io(cause)) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Spells out control characters, so that text cannot move the cursor or forge a row.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            plain.extend(letter.escape_default());
        } else {
            plain.push(letter);
        }
    }
    plain
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    in_columns([header.map(str::to_owned)].into_iter().chain(rows))
}

/// Labelled values, which are shown one to a line.
#[derive(Default)]
pub(crate) struct Facts(Vec<[String; 2]>);

impl Facts {
    pub(crate) fn add(&mut self, label: &str, value: impl Display) {
        self.0.push([label.to_owned(), value.to_string()]);
    }

    pub(crate) fn add_if_some(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.add(label, value);
        }
    }

    pub(crate) fn into_table(self) -> String {
        in_columns(self.0)
    }
}

/// Rows of cells, of which the first may be a header.
pub(crate) fn in_columns(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| plain(&cell)))),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, SPACES_BETWEEN_COLUMNS));
    }
    table.trim_fmt()
}

/// A cell for CSV, with a quote before any text that a spreadsheet would take for a formula.
pub(crate) fn csv_cell(text: &str) -> Name {
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text.into() }
}

/// Words as a shell would take them, quoted only where they must be.
pub(crate) fn command_line(words: &[String]) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-+./:,=@%{}".contains(letter);
    let quote = |word: &String| match shlex::try_quote(word) {
        Ok(quoted) if word.is_empty() || !word.chars().all(is_plain) => quoted.into_owned(),
        _ => word.clone(),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// As [`plain`], for a text of several lines.
pub(crate) fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// The value in brackets after a space, or nothing.
pub(crate) fn in_brackets(value: Option<impl Display>) -> String {
    value.map(|value| format!(" ({value})")).unwrap_or_default()
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}

/// A time in the local zone, without the date if that is today's.
pub(crate) fn local_time(time: Timestamp) -> String {
    let zone = TimeZone::system();
    let time = zone.to_datetime(time.into());
    let is_today = time.date() == zone.to_datetime(now().into()).date();
    time.strftime(if is_today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// How long something has run, or ran. A dash if it has not started.
pub(crate) fn elapsed(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let as_text = |time: Duration| {
        if time < SHORT_TIME {
            format!("{:.2}s", time.as_secs_f64())
        } else {
            Span::secs(time.as_secs()).to_string()
        }
    };
    or_dash(start.map(|start| as_text(end.unwrap_or_else(now).since(start))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_pipe_is_known_behind_the_csv_writer_too() {
        let closed = || io::Error::from(io::ErrorKind::BrokenPipe);
        assert!(is_closed_pipe(&anyhow::Error::new(closed())));
        assert!(is_closed_pipe(&anyhow::Error::new(csv::Error::from(closed()))));
        assert!(!is_closed_pipe(&anyhow::Error::new(io::Error::other("the disk is full"))));
    }
}
