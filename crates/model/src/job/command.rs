//! What a task runs, and the surroundings that it runs in.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bounds::at_most;
use crate::{ByteString, Invalid, JobId, invalid, limits};

/// Stands for the working folder of a process whose own has been removed. No real path holds a NUL,
/// so this and every path below it are refused.
#[doc(hidden)]
pub const REMOVED_FOLDER: &str = "/\0removed";

/// More kinds of resource limit than Linux has.
const MOST_RESOURCE_LIMITS: usize = 64;

/// What a task runs. Only its owner and the node that runs it may see this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments; with a `script`, its name and its arguments.
    /// In a job with a list, each `{}` stands for the task's entry.
    pub argv: Vec<ByteString>,
    /// The text to run, copied at submission. Without a `#!` line it runs under `/bin/sh`.
    pub script: Option<Bytes>,
    /// The working folder. If this is empty, it is `/`.
    pub cwd: ByteString,
    pub env: Environment,
    pub stdout: Output,
    /// `None` goes where stdout does: its own stream if the agent keeps it, else the same file.
    pub stderr: Option<Output>,
    /// Append to output files, and keep them even if they stay empty.
    pub append_output: bool,
    /// A client sends its stdin while it runs.
    #[doc(hidden)]
    pub streams_input: bool,
    /// With streamed input: its input and its output go through a terminal.
    #[doc(hidden)]
    pub terminal: Option<TerminalSize>,
    /// The id that its tasks see, if it is a part of a router's job.
    #[doc(hidden)]
    pub alias: Option<JobId>,
    /// The whole of its stdin, if that is not streamed. With neither, it reads nothing.
    #[doc(hidden)]
    pub input: Option<Bytes>,
    /// What it inherits from its submitter's process. Without this, it gets its node's defaults.
    #[doc(hidden)]
    pub process: Option<ProcessSettings>,
    /// Signals go to its main process and to no other, as they do to a Slurm batch script.
    #[doc(hidden)]
    pub signals_main_only: bool,
}

impl Command {
    /// Runs a line of shell in this command's surroundings, and in its folder if the node has that.
    #[doc(hidden)]
    pub fn hook(&self, line: &str) -> Self {
        let shell = ["/bin/sh", "-c", "cd \"$1\" 2>/dev/null; eval \"$2\"", "notify"];
        let mut argv = Vec::from(shell.map(ByteString::from));
        argv.push(if self.is_in_removed_folder() { "/".into() } else { self.cwd.clone() });
        argv.push(line.into());
        Self { argv, env: self.env.clone(), process: self.process.clone(), ..Self::default() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if self.argv.first().is_none_or(|program| program.is_empty()) {
            return Err(invalid!("there is no command; give a script, or a program after `--`"));
        }
        if self.is_in_removed_folder() {
            return Err(invalid!(
                "the current folder has been removed; cd to one that exists, or give --chdir an absolute path"
            ));
        }
        if self.argv.iter().chain([&self.cwd]).any(|text| text.contains(&0)) {
            return Err(invalid!("an argument or the working folder holds a NUL byte; remove it"));
        }
        let argument_bytes = self.argv.iter().map(|argument| argument.len() + 1).sum();
        let input_bytes = self.input.as_ref().map_or(0, Bytes::len);
        let script_bytes = self.script.as_ref().map_or(0, Bytes::len);
        let limit_count = self.process.as_ref().map_or(0, |process| process.limits.len());
        at_most("the arguments", argument_bytes, limits::ARGUMENT_BYTES, "bytes")?;
        at_most("the working folder", self.cwd.len(), limits::ENTRY_BYTES, "bytes")?;
        at_most("the environment", self.env.0.len(), limits::ENVIRONMENT_BYTES, "bytes")?;
        at_most("the input", input_bytes, limits::SCRIPT_BYTES, "bytes")?;
        at_most("the script", script_bytes, limits::SCRIPT_BYTES, "bytes")?;
        at_most("the resource limits", limit_count, MOST_RESOURCE_LIMITS, "kinds")
    }

    /// Where its stdout goes, for people. `None` if the agent keeps it.
    #[doc(hidden)]
    pub fn describe_output(&self) -> Option<String> {
        match &self.stdout {
            Output::Keep => None,
            Output::Discard => Some("/dev/null".to_owned()),
            Output::File(pattern) => {
                Some(self.cwd.as_path().join(pattern.as_path()).display().to_string())
            }
        }
    }

    fn is_in_removed_folder(&self) -> bool {
        self.cwd.starts_with(REMOVED_FOLDER.as_bytes())
    }
}

/// Where a task's stdout or stderr goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// The agent keeps it, for `rota logs`.
    #[default]
    Keep,
    Discard,
    /// A path, relative to the working folder, where `%j` is the job and `%a` the index.
    File(ByteString),
}

/// Variables as `execve` takes them: each `NAME=value` ends with a NUL. The last of a name wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Environment(pub Bytes);

impl Environment {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.split(|&byte| byte == 0).filter_map(|variable| {
            let equals = variable.iter().position(|&byte| byte == b'=')?;
            Some((&variable[..equals], &variable[equals + 1..]))
        })
    }
}

impl FromIterator<(ByteString, ByteString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (ByteString, ByteString)>>(variables: I) -> Self {
        let mut block = Vec::new();
        for (name, value) in variables {
            block.extend([&name[..], b"=", &value[..], b"\0"].concat());
        }
        Self(block.into())
    }
}

/// What a process passes on to its children, apart from its folder and its variables.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessSettings {
    pub umask: u32,
    pub niceness: i32,
    /// In the order of Linux's `RLIMIT_` numbers. Those past its end are the node's own.
    pub limits: Vec<ResourceLimit>,
}

impl Default for ProcessSettings {
    fn default() -> Self {
        Self { umask: 0o022, niceness: 0, limits: Vec::new() }
    }
}

/// One of the limits that `ulimit` shows. `u64::MAX` is no limit.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimit {
    pub soft: u64,
    pub hard: u64,
}

/// The size of a terminal's window, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}
