use std::time::Duration;

use bytes::Bytes;
use rota_model::job::Submission;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::view::{Explanation, JobView, NodeView, State, TaskView};
use rota_model::{JobId, Name, ReservationId};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{self, Action, Call, Request, Response};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Code, Document, PAGE_ROWS, Pages, Wire, failure};
use tokio::time::Instant;

use crate::home::Home;
use crate::{Error, Session, SessionOptions};

/// See [`Client::set_patience`].
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(6);
pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(5);
/// No call takes this long unless its connection has died without a word.
const CALL_TIME: Duration = Duration::from_secs(300);
/// A remote manager that is silent this long is pinged. After three such spells another may lead.
const QUIET_TIME: Duration = Duration::from_secs(1);
const POLL_TIME: Duration = Duration::from_secs(30);

/// A connection to a manager. It connects when it is first used, and again when it must.
pub struct Client {
    pub(crate) endpoint: Endpoint,
    wire: Option<Wire>,
    patience: Duration,
}

impl Client {
    /// For the manager that the `rota` command would use.
    pub fn from_env() -> Result<Self, Error> {
        Home::from_env()?.endpoint().map(Self::at)
    }

    #[doc(hidden)]
    pub fn at(endpoint: Endpoint) -> Self {
        Self { endpoint, wire: None, patience: DEFAULT_PATIENCE }
    }

    /// How long a call waits for a manager that is restarting.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Returns once the job is stored. If the reply is lost, there is still only one job.
    pub async fn submit(&mut self, job: Submission) -> Result<JobId, Error> {
        job.validate()?;
        self.call(calls::Submit { job, nonce: Some(uuid::Uuid::new_v4()) }).await
    }

    pub async fn job(&mut self, job: JobId) -> Result<JobView, Error> {
        self.call(calls::GetJob { job }).await
    }

    /// The latest `limit` jobs in any of `states`, or in any state if that is empty. Oldest first.
    pub async fn jobs(&mut self, states: &[State], limit: usize) -> Result<Vec<JobView>, Error> {
        self.find_jobs(calls::ListJobs { states: states.to_vec(), limit, ..Default::default() })
            .await
    }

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

    /// The job's tasks in any of `states`, or all of them if that is empty.
    pub async fn tasks(&mut self, job: JobId, states: &[State]) -> Result<Vec<TaskView>, Error> {
        let (mut tasks, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page = self
                .call(calls::ListTasks { job, from, limit: PAGE_ROWS, states: states.to_vec() })
                .await?;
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

    /// Returns once the request is stored. The job's tasks may take their grace period to stop.
    pub async fn cancel(&mut self, job: JobId) -> Result<(), Error> {
        self.call(calls::Control { job, task: None, action: Action::Cancel }).await
    }

    pub async fn why(&mut self, job: JobId) -> Result<Explanation, Error> {
        self.call(calls::Why { job }).await
    }

    /// All that the task's latest attempt has written to its stdout so far.
    pub async fn output(&mut self, job: JobId, task: &TaskView) -> Result<Vec<u8>, Error> {
        let Some(node) = &task.node else { return Ok(Vec::new()) };
        self.read_all(
            node,
            LogName { job, task: task.index.into(), attempt: task.attempt, ..LogName::default() },
        )
        .await
    }

    pub(crate) async fn read_all(&mut self, node: &Name, log: LogName) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        loop {
            let chunk = self
                .call(calls::ReadLog { log, node: node.clone(), offset: output.len() as u64 })
                .await?;
            if chunk.is_empty() {
                return Ok(output);
            }
            output.extend(chunk);
        }
    }

    pub async fn nodes(&mut self) -> Result<Vec<NodeView>, Error> {
        let mut nodes = Pages::<NodeView>::default();
        while nodes.has_more() {
            let after = nodes.rows().last().map(|node| node.name.clone());
            nodes.add(self.call(calls::ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
        }
        Ok(nodes.into_rows())
    }

    /// A refusal is an answer, with `accepted` false, and not an error.
    pub async fn reserve(&mut self, request: ReservationRequest) -> Result<ReservationView, Error> {
        self.call(calls::Reserve {
            request,
            nonce: Some(uuid::Uuid::new_v4()),
            ..Default::default()
        })
        .await
    }

    /// If the new request is refused, the reservation stays as it was.
    pub async fn update_reservation(
        &mut self,
        id: ReservationId,
        request: ReservationRequest,
    ) -> Result<ReservationView, Error> {
        self.call(calls::Reserve { request, replaces: Some(id), ..Default::default() }).await
    }

    pub async fn reservation(&mut self, id: ReservationId) -> Result<ReservationView, Error> {
        Ok(self.call(calls::GetReservation { id }).await?.0)
    }

    /// Those that are planned or active, or with `all` also those that are over.
    pub async fn reservations(&mut self, all: bool) -> Result<Vec<ReservationView>, Error> {
        let mut found = Pages::<ReservationView>::default();
        while found.has_more() {
            let after = found.rows().last().and_then(|view| view.id);
            found.add(self.call(calls::ListReservations { after, limit: PAGE_ROWS, all }).await?);
        }
        Ok(found.into_rows())
    }

    pub async fn cancel_reservation(&mut self, id: ReservationId) -> Result<(), Error> {
        self.call(calls::CancelReservation { id }).await
    }

    /// Begins a framework's session, on a connection of its own.
    pub async fn start_session(&self, options: SessionOptions) -> Result<Session, Error> {
        Session::start(self.endpoint.clone(), options).await
    }

    /// Sends the call again, on a new connection, for as long as the client has patience.
    #[doc(hidden)]
    pub async fn call<C: Call>(&mut self, call: C) -> Result<C::Reply, Error> {
        let request = request(0, &call);
        let (mut first_failure, mut pause) = (None, Duration::from_millis(5));
        loop {
            match self.exchange(&request).await {
                Ok(reply) => return Document::from_bytes(reply).read(),
                Err(failure) if failure.code != Code::Unreachable => return Err(failure),
                Err(failure) => {
                    // A manager that stopped on purpose has taken its socket away.
                    let is_gone =
                        matches!(&self.endpoint, Endpoint::Local(socket) if !socket.exists());
                    if is_gone
                        || first_failure.get_or_insert_with(Instant::now).elapsed() >= self.patience
                    {
                        return Err(failure);
                    }
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// The connection is kept only after a whole exchange, so a call that is dropped does no harm.
    async fn exchange(&mut self, request: &Request) -> Result<Bytes, Error> {
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => self.endpoint.connect(Purpose::Calls, CONNECT_TIME).await?.0,
        };
        wire.writer.queue(request).map_err(|error| failure!(Invalid, "{error}"))?;
        let answered = tokio::time::timeout(CALL_TIME, async {
            wire.writer.flush().await?;
            receive(&mut wire, self.endpoint.is_remote()).await
        });
        let response = answered.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let response =
            response.map_err(|error| failure!(Unreachable, "lost the manager: {error}"))?;
        self.wire = Some(wire);
        response.body
    }
}

async fn receive(wire: &mut Wire, is_remote: bool) -> std::io::Result<Response> {
    let mut silences = 0;
    while silences < 3 {
        let in_hand = wire.reader.bytes_in_hand();
        match tokio::time::timeout(QUIET_TIME, wire.reader.receive::<Response>()).await {
            Ok(Ok(response)) if response.id != 0 => silences = 0,
            Ok(response) => return response,
            Err(_) if !is_remote || wire.reader.bytes_in_hand() != in_hand => {}
            Err(_) => {
                silences += 1;
                wire.writer.send(&request(1, &calls::Ping {})).await?;
            }
        }
    }
    Err(std::io::ErrorKind::TimedOut.into())
}

fn request<C: Call>(id: u64, call: &C) -> Request {
    Request { id, name: Name::new_static(C::NAME), body: Document::new(call).0 }
}
