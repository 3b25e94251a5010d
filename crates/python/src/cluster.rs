//! The calls behind `rota.submit` and its handles. Views go to Python as the JSON of `--json`.

use std::ffi::OsString;
use std::time::Duration;

use pyo3::prelude::*;
use rota_client::Client;
use rota_client::home::Home;
use rota_model::view::State;
use rota_model::{JobId, TaskIndex, TaskSet, invalid};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{
    Action, Control, GetStatus, LastJob, ListJobs, ListTasks, Ping, ReadLog, WaitForJob,
};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Code, Failure, failure};
use rota_submit::{RetryOptions, UpdateOptions};
use serde::Serialize;

use crate::errors::exception;
use crate::options::{Draft, parse};
use crate::waiting::wait_for;

/// The manager that the `rota` command would have used when this was made.
#[pyclass(frozen, module = "rota._native")]
pub(crate) struct Cluster {
    pub(crate) endpoint: Endpoint,
}

#[pymethods]
impl Cluster {
    #[new]
    fn new() -> PyResult<Self> {
        let endpoint = Home::from_env().and_then(|home| home.endpoint()).map_err(exception)?;
        Ok(Self { endpoint })
    }

    /// Whether it is on this machine and does not answer, so that it may need starting.
    fn is_down(&self, py: Python<'_>) -> PyResult<bool> {
        if self.endpoint.is_remote() {
            return Ok(false);
        }
        self.with_client(py, async |client| {
            client.set_patience(Duration::ZERO);
            let answer = client.call(Ping {}).await;
            Ok(answer.is_err_and(|failure| failure.code == Code::Unreachable))
        })
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        self.json(py, async |client| client.call(GetStatus {}).await)
    }

    fn submit(&self, py: Python<'_>, draft: &Draft) -> PyResult<u64> {
        self.with_client(py, async |client| {
            let job = draft.take()?.resolve(client).await?;
            Ok(client.submit(job).await?.0)
        })
    }

    fn last_job(&self, py: Python<'_>) -> PyResult<u64> {
        self.with_client(py, async |client| Ok(client.call(LastJob {}).await?.0))
    }

    fn job(&self, py: Python<'_>, job: u64) -> PyResult<String> {
        let job = JobId(job);
        self.json(py, async |client| client.job(job).await)
    }

    fn jobs(
        &self,
        py: Python<'_>,
        states: Vec<String>,
        user: Option<&str>,
        pool: Option<&str>,
        limit: usize,
    ) -> PyResult<String> {
        let query = ListJobs {
            states: parse_states(&states)?,
            user: user.map(Into::into),
            pool: pool.map(Into::into),
            limit,
            ..ListJobs::default()
        };
        self.json(py, async |client| client.find_jobs(query).await)
    }

    /// The job once it has ended, or as it is after so long.
    fn wait(&self, py: Python<'_>, job: u64, milliseconds: u64) -> PyResult<String> {
        let job = JobId(job);
        let timeout = Duration::from_millis(milliseconds);
        self.json(py, async |client| {
            // The caller decides how long to wait for a manager that is away.
            client.set_patience(Duration::ZERO);
            client.call(WaitForJob { job, timeout }).await
        })
    }

    fn why(&self, py: Python<'_>, job: u64) -> PyResult<String> {
        let job = JobId(job);
        self.json(py, async |client| client.why(job).await)
    }

    fn tasks(&self, py: Python<'_>, job: u64, states: Vec<String>) -> PyResult<String> {
        let job = JobId(job);
        let states = parse_states(&states)?;
        self.json(py, async |client| client.tasks(job, &states).await)
    }

    fn task(&self, py: Python<'_>, job: u64, index: TaskIndex) -> PyResult<String> {
        let job = JobId(job);
        self.json(py, async |client| {
            let query = ListTasks { job, from: index, limit: 1, ..ListTasks::default() };
            let found =
                client.call(query).await?.tasks.into_iter().find(|task| task.index == index);
            found.ok_or_else(|| failure!(NotFound, "job {job} has no task {index}"))
        })
    }

    /// What each of these attempts has written so far: a task's index, its attempt, and its node.
    fn logs(
        &self,
        py: Python<'_>,
        job: u64,
        attempts: Vec<(u64, u32, String)>,
        stderr: bool,
    ) -> PyResult<Vec<Vec<u8>>> {
        let job = JobId(job);
        self.with_client(py, async |client| {
            let mut logs = Vec::new();
            for (task, attempt, node) in attempts {
                let log = LogName { job, task, attempt, step: 0, stderr };
                logs.push(read_log(client, log, &node).await?);
            }
            Ok(logs)
        })
    }

    /// `action` is the JSON of an [`Action`].
    fn control(
        &self,
        py: Python<'_>,
        job: u64,
        task: Option<TaskIndex>,
        action: &str,
    ) -> PyResult<()> {
        let job = JobId(job);
        let action: Action =
            serde_json::from_str(action).map_err(|error| exception(invalid!("{error}")))?;
        self.with_client(py, async |client| client.call(Control { job, task, action }).await)
    }

    /// Gives how many tasks will run again.
    fn retry(
        &self,
        py: Python<'_>,
        job: u64,
        task: Option<TaskIndex>,
        options: Vec<OsString>,
    ) -> PyResult<u64> {
        let retry = parse::<RetryOptions>(options)?.call(JobId(job), TaskSet::of(task.into_iter()));
        self.with_client(py, async |client| client.call(retry).await)
    }

    fn update(&self, py: Python<'_>, job: u64, options: Vec<OsString>) -> PyResult<()> {
        let options = parse::<UpdateOptions>(options)?;
        self.with_client(py, async |client| {
            let update = options.call(JobId(job), client).await?;
            client.call(update).await
        })
    }
}

impl Cluster {
    pub(crate) fn with_client<T: Send>(
        &self,
        py: Python<'_>,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Failure> + Send,
    ) -> PyResult<T> {
        wait_for(py, async || work(&mut Client::at(self.endpoint.clone())).await)
    }

    fn json<T: Serialize>(
        &self,
        py: Python<'_>,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Failure> + Send,
    ) -> PyResult<String> {
        self.with_client(py, async |client| {
            let view = work(client).await?;
            Ok(serde_json::to_string(&view).expect("a view is JSON"))
        })
    }
}

fn parse_states(names: &[String]) -> PyResult<Vec<State>> {
    let parse = |name: &String| name.parse().map_err(|error| exception(invalid!("state: {error}")));
    names.iter().map(parse).collect()
}

async fn read_log(client: &mut Client, log: LogName, node: &str) -> Result<Vec<u8>, Failure> {
    let mut output = Vec::new();
    loop {
        let chunk =
            client.call(ReadLog { log, node: node.into(), offset: output.len() as u64 }).await?;
        if chunk.is_empty() {
            return Ok(output);
        }
        output.extend_from_slice(&chunk);
    }
}
