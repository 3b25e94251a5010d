//! Calls that say what a job would be or what became of it, and that change it.

use std::time::Duration;

use rota_model::graph::GraphJob;
use rota_model::job::{JobChange, Submission};
use rota_model::pipeline::Pipeline;
use rota_model::report::{FailureGroup, JobPreview, JobReport};
use rota_model::view::{Reason, State};
use rota_model::{JobId, Name, TaskSet, Timestamp};

use super::call::calls;
use super::jobs::{Action, Retry};

calls! {
    /// Refuses a job as [`Submit`](super::Submit) would, or says what it would be. Nothing is stored.
    PreviewJob { job: Submission } -> JobPreview;

    /// The same for the jobs of a pipeline, parents first.
    PreviewPipeline { pipeline: Pipeline, deadline: Option<Timestamp> } -> Vec<JobPreview>;

    /// Gives a job with its command, its history and the causes of its failures.
    DescribeJob { job: JobId } -> JobReport;

    /// Gives a job with the rest of its pipeline's run and all that those wait for, in order of
    /// id. Of a large graph it gives the 200 jobs nearest to this one.
    GetJobGraph { job: JobId } -> Vec<GraphJob>;

    /// Groups a job's failed tasks by cause, the most frequent first.
    ListFailures { job: JobId } -> Vec<FailureGroup>;

    /// Changes a job that has not ended, and answers once that is stored. The change must pass the
    /// admission of a new job, and leave every promise standing.
    UpdateJob {
        job: JobId,
        change: JobChange,
        /// Only say whether it would be refused.
        dry_run: bool,
    } -> ();

    /// Runs again those of an ended job's unsuccessful tasks that pass every filter that is set,
    /// with any new limits. The reply is how many.
    RetryTasks {
        job: JobId,
        tasks: Option<TaskSet>,
        /// Empty is any reason.
        reasons: Vec<Reason>,
        exit_code: Option<i32>,
        memory_mib: Option<u64>,
        time_limit: Option<Duration>,
    } -> u64;

    /// Acts on every job that has not ended, passes the filters, and is the caller's to act on. At
    /// least one filter must be set. The reply is the jobs that it acted on.
    ControlJobs {
        user: Option<Name>,
        /// A pattern for the whole name; see [`rota_model::glob`].
        name: Option<String>,
        /// Empty is both `pending` and `running`.
        states: Vec<State>,
        pool: Option<Name>,
        action: Action,
    } -> Vec<JobId>;
}

impl RetryTasks {
    /// Whether it may leave out some of the tasks that did not succeed.
    pub fn is_selective(&self) -> bool {
        self.tasks.is_some() || !self.reasons.is_empty() || self.exit_code.is_some()
    }
}

impl From<Retry> for RetryTasks {
    fn from(Retry { job, memory_mib, time_limit }: Retry) -> Self {
        Self { job, memory_mib, time_limit, ..Self::default() }
    }
}
