//! Where a step's input comes from, and where its output goes.
//!
//! A file that is one rank's alone is opened on that rank's node. All other output comes back to
//! this process, which writes it line by line, so that the ranks do not garble each other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::Context;
use rota_client::attach::{RawMode, Relay, can_read_stdin, feed_ranks, terminal_size};
use rota_client::{Client, Error};
use rota_model::job::Command;
use rota_model::{Invalid, Name, invalid};
use rota_protocol::agent::{InputChange, LogName};
use rota_protocol::step::StepPlan;
use tokio::signal::unix::{SignalKind, signal};

use super::task::Task;
use crate::options::Options;
use crate::pattern::{self, Rank, Writer};
use crate::process::{open_output, own_user};
use crate::settings::Settings;

/// What the options say of a step's stdin, stdout and stderr.
pub(super) struct Streams {
    input: Input,
    /// The job's settings, with the step's own patterns of files.
    settings: Settings,
    has_terminal: bool,
    is_labelled: bool,
    is_unbuffered: bool,
}

enum Input {
    Nothing,
    /// For one rank, or for all.
    Stdin(Option<u32>),
    File(String),
}

impl Streams {
    pub(super) fn read(options: &Options, job: &Settings) -> Result<Self, Invalid> {
        let has_terminal = options.is_set("pty") && io::stdin().is_terminal();
        if options.is_set("pty") && !has_terminal {
            eprintln!("rota: ignoring --pty, since stdin is no terminal");
        }
        let input = match options.text("input") {
            _ if has_terminal => Input::Stdin(Some(0)),
            Some("none") => Input::Nothing,
            Some(path) if path != "all" && path.parse::<u32>().is_err() => {
                Input::File(path.to_owned())
            }
            _ if !can_read_stdin() => Input::Nothing,
            rank => Input::Stdin(rank.and_then(|rank| rank.parse().ok())),
        };
        let pattern = |name| match options.text(name)? {
            "all" => None,
            "none" => Some("/dev/null".to_owned()),
            pattern => Some(pattern.to_owned()),
        };
        let append = match options.text("open-mode").and_then(|mode| mode.chars().next()) {
            None => job.append,
            Some('a' | 'A') => true,
            Some('t' | 'T') => false,
            Some(_) => return Err(invalid!("--open-mode takes append or truncate")),
        };
        Ok(Self {
            input,
            settings: Settings {
                output: pattern("output"),
                error: pattern("error"),
                append,
                ..job.clone()
            },
            has_terminal,
            is_labelled: options.is_set("label"),
            is_unbuffered: options.is_set("unbuffered") || has_terminal,
        })
    }

    pub(super) fn has_terminal(&self) -> bool {
        self.has_terminal
    }

    /// Has a command open the files that are one rank's alone.
    pub(super) fn prepare(&self, command: &mut Command) {
        let own = |pattern: &Option<String>| {
            pattern.clone().filter(|pattern| pattern::is_per_rank(pattern))
        };
        let output = own(&self.settings.output);
        let error =
            if self.settings.error.is_some() { own(&self.settings.error) } else { output.clone() };
        if output.is_some() || error.is_some() {
            Settings { output, error, ..self.settings.clone() }.wrap_step(command);
        }
    }

    pub(super) fn is_read_by(&self, rank: u32) -> bool {
        match self.input {
            Input::Nothing => false,
            Input::Stdin(reader) => reader.is_none_or(|reader| reader == rank),
            Input::File(_) => true,
        }
    }

    pub(super) fn give_input(&self, command: &mut Command, rank: u32) {
        command.streams_input = true;
        command.terminal = (self.has_terminal && rank == 0).then(terminal_size);
    }

    /// Opens what the ranks read, and gives the work of sending it. That never ends by itself.
    pub(super) fn feed(
        &self,
        task: &Task,
        plan: &StepPlan,
    ) -> anyhow::Result<impl Future<Output = Infallible> + use<>> {
        let source: Box<dyn Read + Send> = match &self.input {
            Input::Nothing => Box::new(io::empty()),
            Input::Stdin(_) => Box::new(io::stdin()),
            Input::File(path) => {
                Box::new(File::open(path).with_context(|| format!("cannot read {path}"))?)
            }
        };
        let ranks =
            (0..plan.layout.node_of_rank.len() as u32).filter(|&rank| self.is_read_by(rank));
        let readers: Vec<_> = ranks.map(|rank| log_of(task, plan, rank)).collect();
        let raw_mode = self.has_terminal.then(RawMode::enter).transpose()?;
        let mut window_changes = signal(SignalKind::window_change())?;
        let client = task.client();
        Ok(async move {
            if readers.is_empty() {
                return std::future::pending().await;
            }
            let next_resize = async || {
                // Without a terminal, no change is ever passed on.
                while window_changes.recv().await.is_none() || raw_mode.is_none() {}
                InputChange::Resize(terminal_size())
            };
            feed_ranks(client, source, readers, next_resize).await
        })
    }

    /// Opens the files that this process writes for the ranks.
    pub(super) fn open(&self, task: &Task, plan: &StepPlan) -> anyhow::Result<Output> {
        let mut output = Output { ranks: Vec::new(), files: HashMap::new(), client: task.client() };
        let is_relayed = |pattern: &&String| !pattern::is_per_rank(pattern);
        let patterns = [
            self.settings.output.as_ref(),
            self.settings.error.as_ref().or(self.settings.output.as_ref()),
        ];
        let user = if patterns[1].is_some() { own_user() } else { String::new() };
        let count = plan.layout.node_of_rank.len();
        let width = (count - 1).to_string().len();
        for (&node_number, number) in plan.layout.node_of_rank.iter().zip(0..) {
            let (log, node) = log_of(task, plan, number);
            let rank = Rank {
                step: plan.number.to_string(),
                number: number.to_string(),
                node_number: node_number.to_string(),
            };
            let writer = Writer {
                job: task.shown_job,
                task: task.index,
                user: &user,
                node: &node,
                rank: Some(rank),
            };
            let paths = patterns
                .map(|pattern| Some(writer.expand(pattern.filter(is_relayed)?, &self.settings)));
            for path in paths.iter().flatten() {
                if !output.files.contains_key(path) {
                    let file = open_output(Path::new(path), !self.settings.append);
                    output.files.insert(
                        path.clone(),
                        file.with_context(|| format!("cannot write to {path}"))?,
                    );
                }
            }
            let label = match self.is_labelled {
                true => Some(format!("{number:width$}: ")),
                false => (count > 1 && !self.is_unbuffered).then(String::new),
            };
            output.ranks.push((Relay::new(log, node, label), paths));
        }
        Ok(output)
    }
}

fn log_of(task: &Task, plan: &StepPlan, rank: u32) -> (LogName, Name) {
    let step = plan.first_log + rank;
    let log = LogName {
        job: task.job,
        task: task.index.into(),
        attempt: plan.attempt,
        step,
        stderr: false,
    };
    (log, plan.layout.nodes[plan.layout.node_of_rank[rank as usize] as usize].clone())
}

/// The output of a running step.
pub(super) struct Output {
    /// Each rank's relay, and the files for its stdout and stderr. With none, they go to this process's.
    ranks: Vec<(Relay, [Option<String>; 2])>,
    files: HashMap<String, File>,
    client: Client,
}

impl Output {
    /// Copies what the ranks have written since the last call.
    pub(super) async fn copy(&mut self, has_ended: bool) -> Result<(), Error> {
        for (relay, [output, error]) in &mut self.ranks {
            let mut stdout: Box<dyn Write> = match output {
                Some(path) => Box::new(&self.files[path]),
                None => Box::new(io::stdout()),
            };
            let mut stderr: Box<dyn Write> = match error {
                Some(path) => Box::new(&self.files[path]),
                None => Box::new(io::stderr()),
            };
            relay.copy_to(&mut self.client, has_ended, [&mut stdout, &mut stderr]).await?;
        }
        Ok(())
    }
}
