//! Keywords are the command line's options. Python writes them as words, and its parsers read those.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Mutex;

use clap::{ArgAction, Args, Command, FromArgMatches};
use pyo3::prelude::*;
use rota_model::{Invalid, invalid};
use rota_submit::{JobOptions, Program, RetryOptions, UpdateOptions};

use crate::errors::exception;

/// The options of `submit`, `update` or `retry`. Each is a `flag`, or takes `one` value or `many`.
#[pyfunction]
pub(crate) fn option_kinds(command: &str) -> PyResult<BTreeMap<String, &'static str>> {
    let parser = match command {
        "submit" => parser::<JobOptions>(),
        "update" => parser::<UpdateOptions>(),
        "retry" => parser::<RetryOptions>(),
        _ => return Err(exception(invalid!("{command} has no options"))),
    };
    let mut kinds = BTreeMap::new();
    for option in parser.get_arguments() {
        let kind = match option.get_action() {
            ArgAction::SetTrue => "flag",
            ArgAction::Append => "many",
            _ => "one",
        };
        kinds.extend(option.get_long().map(|name| (name.to_owned(), kind)));
    }
    Ok(kinds)
}

/// Reads words such as `--mem=4G`. The error is the command line's, without its usage.
pub(crate) fn parse<A: Args + FromArgMatches>(words: Vec<OsString>) -> PyResult<A> {
    let matches = parser::<A>().try_get_matches_from(words);
    matches.and_then(|matches| A::from_arg_matches(&matches)).map_err(|error| {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        exception(Invalid(cause.trim_end().to_owned()))
    })
}

fn parser<A: Args>() -> Command {
    A::augment_args(Command::new("rota").no_binary_name(true).disable_help_flag(true))
}

/// A job that has passed every check that needs no cluster.
#[pyclass(frozen, module = "rota._native")]
pub(crate) struct Draft {
    draft: Mutex<Option<rota_submit::Draft>>,
    /// What is allowed and is probably a mistake.
    #[pyo3(get)]
    cautions: Vec<String>,
}

#[pymethods]
impl Draft {
    /// Reads the files that the program and the options name.
    #[new]
    fn new(
        py: Python<'_>,
        words: Vec<OsString>,
        is_script: bool,
        options: Vec<OsString>,
    ) -> PyResult<Self> {
        let program = if is_script { Program::Script(words) } else { Program::Command(words) };
        let options = parse(options)?;
        let draft = py.detach(|| rota_submit::Draft::new(program, options)).map_err(exception)?;
        let cautions = draft.cautions.iter().map(ToString::to_string).collect();
        Ok(Self { draft: Mutex::new(Some(draft)), cautions })
    }
}

impl Draft {
    pub(crate) fn take(&self) -> Result<rota_submit::Draft, Invalid> {
        let draft = self.draft.lock().expect("no thread panics with the lock").take();
        draft.ok_or_else(|| invalid!("a draft is submitted once"))
    }
}
