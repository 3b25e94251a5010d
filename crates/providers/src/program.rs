//! Running an outer system's own programs, and putting what they say into one line.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rota_model::units::Span;
use tokio::process::Command;

/// How long an outer system may take to answer.
pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(60);
/// How much of a program's output is read, from its end.
const TAIL_BYTES: u64 = 2048;
/// How many lines of that an error quotes.
const LAST_LINES: usize = 3;
const LONGEST_MESSAGE: usize = 600;

/// Runs a program to its end with this input, and gives its stdout. An error quotes the last
/// lines that it printed.
pub(crate) async fn run(command: &mut Command, input: &str) -> anyhow::Result<String> {
    let path = Path::new(command.as_std().get_program());
    let name = path.file_name().unwrap_or_default().display().to_string();
    command.stdin(file_with(input)?).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.kill_on_drop(true).spawn().with_context(|| format!("cannot run {name}"))?;
    let output = tokio::time::timeout(ANSWER_TIME, child.wait_with_output())
        .await
        .map_err(|_| anyhow!("{name} did not answer within {}", Span(ANSWER_TIME)))??;
    if !output.status.success() {
        let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        bail!("{}", with_last_lines(format!("{name} failed ({})", output.status), said));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// With a file, and not a pipe, the program has all of its input even if the manager is killed.
fn file_with(content: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(content.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

/// The end of a file. It is empty if that cannot be read.
pub(crate) fn tail(file: &File) -> Vec<u8> {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; length.min(TAIL_BYTES) as usize];
    let count = file.read_at(&mut bytes, length.saturating_sub(TAIL_BYTES)).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// What happened, and after it the last lines of what was printed.
pub(crate) fn with_last_lines(event: String, output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match &lines[lines.len().saturating_sub(LAST_LINES)..] {
        [] => event,
        last => format!("{event}: {}", last.join("; ")),
    }
}

/// Text from outside, fit for a table that any user may see: short, with no control characters,
/// and without a ticket that a script has echoed.
pub(crate) fn presentable(text: &str) -> String {
    const TICKET_PREFIX: &str = "rota1_";
    let is_of_ticket = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    let mut parts = text.split(TICKET_PREFIX);
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        clean.push_str("TICKET");
        clean.push_str(part.trim_start_matches(is_of_ticket));
    }
    let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
    clean.chars().map(printable).take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_the_last_lines_and_no_ticket() {
        let output = b"one\r\ntwo\n\n+ ROTA_JOIN=rota1_Ab-9_z ssh\n\x1b[31mno route\n";
        let message = presentable(&with_last_lines("it failed".into(), output));
        assert_eq!(message, "it failed: two; + ROTA_JOIN=TICKET ssh;  [31mno route");
    }
}
