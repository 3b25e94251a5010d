//! Data goes to stdout, and all else to stderr. Users' text reaches a terminal as text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::time::Duration;

use rota_model::{Invalid, Timestamp, invalid};
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print one JSON document
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    pub(crate) fn print<T: Serialize>(
        self,
        data: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        if self.json { json(data) } else { line(as_text(data)) }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Listing {
    #[command(flatten)]
    pub(crate) format: Format,
    /// Show it afresh every second
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

impl Listing {
    pub(crate) async fn show<T: Serialize>(
        self,
        mut fetch: impl AsyncFnMut() -> anyhow::Result<T>,
        as_text: impl Fn(&T) -> String,
    ) -> anyhow::Result<()> {
        loop {
            let data = fetch().await?;
            if self.watch && io::stdout().is_terminal() {
                bytes(b"\x1b[H\x1b[2J")?;
            }
            self.format.print(&data, &as_text)?;
            if !self.watch {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

pub(crate) fn json(data: &impl Serialize) -> anyhow::Result<()> {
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

pub(crate) fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(plain).collect();
    _ = writeln!(io::stderr(), "rota: {}", lines.join("\n"));
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Spells out control characters, so that text cannot move the cursor or forge a row.
pub(crate) fn plain(text: &str) -> String {
    let spell = |letter: char| {
        if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() }
    };
    if text.contains(char::is_control) {
        text.chars().map(spell).collect()
    } else {
        text.to_owned()
    }
}

/// With no `header`, a list of labelled values.
pub(crate) fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(header.map(|header| header.map(str::to_owned)));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// For CSV, where a spreadsheet would take some text for a formula.
pub(crate) fn inert_cell(text: &str) -> rota_model::Name {
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text.into() }
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}

/// In the local zone, and without the date if that is today's.
pub(crate) fn local_time(time: Timestamp) -> String {
    let [time, now] = [time, now()].map(|it| jiff::tz::TimeZone::system().to_datetime(it.into()));
    let is_today = time.date() == now.date();
    time.strftime(if is_today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

pub(crate) fn elapsed(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    or_dash(from.map(|from| match to.unwrap_or_else(now).since(from) {
        span if span.as_secs() < 10 => format!("{:.2}s", span.as_secs_f64()),
        span => rota_model::units::Span::secs(span.as_secs()).to_string(),
    }))
}

pub(crate) fn parse_time(text: &str) -> Result<Timestamp, Invalid> {
    rota_model::units::parse_time(text, now(), &jiff::tz::TimeZone::system())
}

/// Reads a file that a user named, or stdin for `-`, and gives up at once if it is past `limit`.
pub(crate) fn read_input(path: &Path, limit: usize) -> Result<Vec<u8>, Invalid> {
    let mut content = Vec::new();
    let mut read = |file: &mut dyn Read| file.take(limit as u64 + 1).read_to_end(&mut content);
    let outcome = if path == "-" {
        read(&mut io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut it| read(&mut it))
    };
    match outcome {
        Ok(size) if size > limit => {
            Err(invalid!("{} is past the limit of {} MiB; split it", path.display(), limit >> 20))
        }
        Ok(_) => Ok(content),
        Err(error) => Err(invalid!("cannot read {}: {error}", path.display())),
    }
}
