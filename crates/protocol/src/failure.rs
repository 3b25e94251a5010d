//! The error that crosses the wire.

use rota_model::{Invalid, JobId, TaskIndex};
use serde::{Deserialize, Serialize};

/// Why a request failed. The message names the cause and the fix.
#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, schemars::JsonSchema,
)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

/// The kind of a failure, for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed.
    Invalid,
    /// The request is well formed, and cannot be granted.
    Refused,
    NotFound,
    /// The caller may not do this.
    Forbidden,
    /// The ticket or credential is unknown, expired or revoked.
    Unauthenticated,
    /// No manager was reached, or it went away before it answered.
    Unreachable,
    /// The manager cannot do this now, as when its disk is full.
    Unavailable,
    SafeMode,
    /// The session has ended, or never began.
    InvalidHandle,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// The refusal of something that can be done only to a job, or a task, that runs.
pub fn not_running(job: JobId, task: Option<TaskIndex>) -> Failure {
    let task = task.map(|index| format!("task {index} of ")).unwrap_or_default();
    Failure::new(Code::Refused, format!("{task}job {job} is not running; see `rota why {job}`"))
}

impl From<Invalid> for Failure {
    fn from(Invalid(message): Invalid) -> Self {
        Self { code: Code::Invalid, message }
    }
}

/// Builds a [`Failure`] from a [`Code`] and a format string.
#[macro_export]
macro_rules! failure {
    ($code:ident, $($message:tt)*) => {
        $crate::Failure::new($crate::Code::$code, format!($($message)*))
    };
}
