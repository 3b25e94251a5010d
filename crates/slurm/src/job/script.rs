//! The `#SBATCH` lines of a script.

use std::ffi::OsString;

use rota_model::job::Submission;
use rota_model::{Invalid, Name, invalid};

use super::submission::{Draft, ScriptOutput};
use crate::options::{Options, Syntax};

/// The options that `sbatch` has and the other commands that make a job do not.
pub(crate) const SBATCH_SYNTAX: Syntax = Syntax {
    with_value: &[
        "array/a",
        "wrap",
        "input/i",
        "export-file",
        "get-user-env=",
        "kill-on-invalid-dep",
    ],
    switches: &["parsable", "wait/W", "test-only", "ignore-pbs"],
};

/// For `rota submit`: the job that the script's `#SBATCH` lines describe, if it has any.
pub fn from_script(script: &[u8], words: &[OsString]) -> Result<Option<Submission>, Invalid> {
    let directives = directives(script)?;
    if directives.is_empty() {
        return Ok(None);
    }
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, directives)?;
    options.refuse(&["test-only"], "by `rota submit`; use sbatch")?;
    options.warn_of_ignored(&["wait", "parsable"]);
    let output = ScriptOutput::KeptByAgent;
    let pool = options.items("partition").first().map(Name::new);
    let draft = Draft { options: &options, script, words: words.to_vec(), output };
    draft.submission(pool, None).map(Some)
}

/// The words of the `#SBATCH` lines that come before the script's first command.
pub(crate) fn directives(script: &[u8]) -> Result<Vec<OsString>, Invalid> {
    let mut words = Vec::new();
    for (line, number) in String::from_utf8_lossy(script).lines().zip(1..) {
        let is_command = !line.trim().is_empty() && !line.trim_start().starts_with('#');
        if is_command {
            break;
        }
        if let Some(options) = line.strip_prefix("#SBATCH")
            && options.starts_with(|letter: char| letter.is_whitespace() || letter == '-')
        {
            let options =
                split(options).ok_or_else(|| invalid!("line {number}: a quote is not closed"))?;
            words.extend(options.into_iter().map(OsString::from));
        }
    }
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, words.clone())?;
    match options.text_words().first().map(String::as_str) {
        None => Ok(words),
        Some("hetjob" | "packjob") => {
            Err(invalid!("heterogeneous jobs are not supported; submit each part as a job"))
        }
        Some(stray) => {
            Err(invalid!("{stray:?} in an #SBATCH line is no option; put `#` before a comment"))
        }
    }
}

/// Splits a line at blanks. Quotes and a backslash protect what they do in a shell, but a bare `#`
/// begins a comment even within a word. `None` if a quote is not closed.
fn split(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => word.get_or_insert_default().extend(letters.next()),
            _ if quote == Some(letter) => quote = None,
            _ if quote.is_some() => word.get_or_insert_default().push(letter),
            '"' | '\'' => {
                quote = Some(letter);
                word.get_or_insert_default();
            }
            '#' => break,
            _ if letter.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(letter),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
