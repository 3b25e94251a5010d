//! Jobs, nodes and reservations, a method for each call.

use std::time::Duration;

use rota_model::job::Submission;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::step::StepView;
use rota_model::view::{Explanation, JobView, NodeView, State, TaskView};
use rota_model::{JobId, ReservationId};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{self, Action, Call};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{PAGE_ROWS, Pages};
use uuid::Uuid;

use crate::connection::Connection;
use crate::home::Home;
use crate::{Error, Session, SessionOptions};

/// How long one call waits for a job to end.
const POLL_TIME: Duration = Duration::from_secs(30);

/// A connection to a manager. It connects when it is first used, and again when it must.
pub struct Client {
    connection: Connection,
}

impl Client {
    /// A client of the manager that the `rota` command would use.
    pub fn from_env() -> Result<Self, Error> {
        Home::from_env()?.endpoint().map(Self::at)
    }

    /// A client of the manager at `endpoint`.
    #[doc(hidden)]
    pub fn at(endpoint: Endpoint) -> Self {
        Self { connection: Connection::new(endpoint) }
    }

    /// Sets how long a call waits for a manager that is restarting.
    pub fn set_patience(&mut self, patience: Duration) {
        self.connection.patience = patience;
    }

    /// Adds a job, and returns once it is stored. If the reply is lost, there is still only one
    /// job.
    pub async fn submit(&mut self, job: Submission) -> Result<JobId, Error> {
        job.validate()?;
        self.call(calls::Submit { job, nonce: Some(Uuid::new_v4()) }).await
    }

    /// A job as it stands now.
    pub async fn job(&mut self, job: JobId) -> Result<JobView, Error> {
        self.call(calls::GetJob { job }).await
    }

    /// The latest `limit` jobs in any of `states`, or in any state if that is empty. Oldest first.
    pub async fn jobs(&mut self, states: &[State], limit: usize) -> Result<Vec<JobView>, Error> {
        let query = calls::ListJobs { states: states.to_vec(), limit, ..Default::default() };
        self.find_jobs(query).await
    }

    /// The latest jobs that match a query, from as many pages as it takes. Oldest first.
    #[doc(hidden)]
    pub async fn find_jobs(&mut self, query: calls::ListJobs) -> Result<Vec<JobView>, Error> {
        let mut jobs = Pages::<JobView>::default();
        while jobs.has_more() {
            let before = jobs.rows().last().map(|job| job.id);
            let limit = PAGE_ROWS.min(query.limit - jobs.rows().len());
            jobs.add(self.call(calls::ListJobs { before, limit, ..query.clone() }).await?);
        }
        Ok(jobs.into_rows().into_iter().rev().collect())
    }

    /// The steps that have been started within the job's tasks, by task, attempt and number.
    #[doc(hidden)]
    pub async fn steps(&mut self, job: JobId) -> Result<Vec<StepView>, Error> {
        let mut steps = Vec::new();
        let mut next = Some(Default::default());
        while let Some(from) = next {
            let page = self.call(calls::ListSteps { job, from }).await?;
            steps.extend(page.steps);
            next = page.next;
        }
        Ok(steps)
    }

    /// The job's tasks in any of `states`, or all of them if that is empty.
    pub async fn tasks(&mut self, job: JobId, states: &[State]) -> Result<Vec<TaskView>, Error> {
        let mut tasks = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let query = calls::ListTasks {
                job,
                from,
                limit: PAGE_ROWS,
                states: states.to_vec(),
                measured: true,
            };
            let page = self.call(query).await?;
            tasks.extend(page.tasks);
            next = page.next;
        }
        Ok(tasks)
    }

    /// Returns when the job has ended, in whatever way.
    pub async fn wait(&mut self, job: JobId) -> Result<JobView, Error> {
        loop {
            let view = self.call(calls::WaitForJob { job, timeout: POLL_TIME }).await?;
            if view.state.is_finished() {
                return Ok(view);
            }
        }
    }

    /// Cancels a job, and returns once that is stored. Its tasks may take their grace period to
    /// stop.
    pub async fn cancel(&mut self, job: JobId) -> Result<(), Error> {
        self.call(calls::Control { job, task: None, action: Action::Cancel }).await
    }

    /// Explains why a job waits.
    pub async fn why(&mut self, job: JobId) -> Result<Explanation, Error> {
        self.call(calls::Why { job }).await
    }

    /// All that the task's latest attempt has written to its stdout so far.
    pub async fn output(&mut self, job: JobId, task: &TaskView) -> Result<Vec<u8>, Error> {
        let Some(node) = &task.node else { return Ok(Vec::new()) };
        let log =
            LogName { job, task: task.index.into(), attempt: task.attempt, ..LogName::default() };
        self.connection.read_log(node, log).await
    }

    /// Every node, in order of name.
    pub async fn nodes(&mut self) -> Result<Vec<NodeView>, Error> {
        let mut nodes = Pages::<NodeView>::default();
        while nodes.has_more() {
            let after = nodes.rows().last().map(|node| node.name.clone());
            nodes.add(self.call(calls::ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
        }
        Ok(nodes.into_rows())
    }

    /// Books resources ahead of time. A refusal is an answer, with `accepted` false, and not an
    /// error.
    pub async fn reserve(&mut self, request: ReservationRequest) -> Result<ReservationView, Error> {
        let nonce = Some(Uuid::new_v4());
        self.call(calls::Reserve { request, nonce, ..Default::default() }).await
    }

    /// Replaces what a reservation asks for. If that is refused, the reservation stays as it was.
    pub async fn update_reservation(
        &mut self,
        id: ReservationId,
        request: ReservationRequest,
    ) -> Result<ReservationView, Error> {
        self.call(calls::Reserve { request, replaces: Some(id), ..Default::default() }).await
    }

    /// A reservation as it stands now.
    pub async fn reservation(&mut self, id: ReservationId) -> Result<ReservationView, Error> {
        let (view, _request) = self.call(calls::GetReservation { id }).await?;
        Ok(view)
    }

    /// The reservations that are planned or active, or with `all` also those that are over.
    pub async fn reservations(&mut self, all: bool) -> Result<Vec<ReservationView>, Error> {
        let mut found = Pages::<ReservationView>::default();
        while found.has_more() {
            let after = found.rows().last().and_then(|view| view.id);
            found.add(self.call(calls::ListReservations { after, limit: PAGE_ROWS, all }).await?);
        }
        Ok(found.into_rows())
    }

    /// Gives up a reservation.
    pub async fn cancel_reservation(&mut self, id: ReservationId) -> Result<(), Error> {
        self.call(calls::CancelReservation { id }).await
    }

    /// Begins a framework's session, on a connection of its own.
    pub async fn start_session(&self, options: SessionOptions) -> Result<Session, Error> {
        Session::start(self.connection.endpoint.clone(), options).await
    }

    /// Makes any call. It is sent again, on a new connection, for as long as the client has
    /// patience.
    #[doc(hidden)]
    pub async fn call<C: Call>(&mut self, call: C) -> Result<C::Reply, Error> {
        self.connection.call(call).await
    }
}
