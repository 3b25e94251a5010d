//! The session as its framework holds it.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use rota_model::ask::AskId;
use rota_model::job::{Command, Priority};
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::agent::LogName;
use rota_protocol::calls::ReportFault;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::session::Start;
use rota_protocol::{Document, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::ask::encode;
use super::driver::Driver;
use super::ledger::Request;
use super::{Ask, Event, Exit};
use crate::Error;
use crate::connection::Connection;

const ASKS_PER_MESSAGE: usize = 4096;

/// What a new session is called, and where it stands in the queue.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    /// Orders the session in a pool whose order is `deadline`.
    pub deadline: Option<Timestamp>,
}

/// A framework's session: it asks for grants, runs commands on them and releases them.
///
/// It stays alive, and reconnects, in the background. Dropping it ends the session as failed.
pub struct Session {
    job: JobId,
    next_ask: AskId,
    requests: UnboundedSender<Request>,
    events: UnboundedReceiver<Result<Vec<Event>, Error>>,
    /// What is left of the last batch of events.
    unread: std::vec::IntoIter<Event>,
    /// For reading output.
    connection: Connection,
}

impl Session {
    pub(crate) async fn start(endpoint: Endpoint, options: SessionOptions) -> Result<Self, Error> {
        let SessionOptions { name, pool, priority, deadline } = options;
        let (requests, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = mpsc::unbounded_channel();
        let mut driver = Driver::new(endpoint.clone(), inbox, outbox);
        let (job, wire) = driver.attach(Some(Start { name, pool, priority, deadline })).await?;
        tokio::spawn(driver.run(wire));
        Ok(Self {
            job,
            next_ask: 0,
            requests,
            events,
            unread: Vec::new().into_iter(),
            connection: Connection::new(endpoint),
        })
    }

    /// Its id, as `rota jobs` lists it.
    pub fn id(&self) -> JobId {
        self.job
    }

    /// Asks for a grant for each of `asks`, and returns their ids, in order.
    pub fn ask(&mut self, asks: impl IntoIterator<Item = Ask>) -> Range<AskId> {
        let first = self.next_ask;
        let mut asks = asks.into_iter().peekable();
        let mut chunk = Vec::new();
        while asks.peek().is_some() {
            chunk.extend(asks.by_ref().take(ASKS_PER_MESSAGE));
            self.send(Request::Ask(encode(self.next_ask, &chunk)));
            self.next_ask += chunk.len() as u64;
            chunk.clear();
        }
        first..self.next_ask
    }

    /// Runs a command on a grant. [`Event::Exited`] follows, or else [`Event::Revoked`].
    pub fn launch(&self, grant: AskId, command: &Command) -> Result<(), Error> {
        command.validate()?;
        self.send(Request::Launch(grant, Document::new(command)));
        Ok(())
    }

    /// Frees grants, stopping whatever runs on them, and withdraws asks that still wait.
    pub fn release(&self, asks: impl IntoIterator<Item = AskId>) {
        self.send(Request::Release(asks.into_iter().collect()));
    }

    /// Waits for the next event. An error means that the session is over. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let next = StreamExt::next(self).await;
        next.unwrap_or_else(|| {
            Err(failure!(InvalidHandle, "the session has ended; start a new one"))
        })
    }

    /// What a command wrote to its stdout, if its agent kept that.
    ///
    /// It fails with [`Code::Unavailable`](crate::Code::Unavailable) if the node has gone since.
    pub async fn output(&mut self, exit: &Exit) -> Result<Vec<u8>, Error> {
        let log =
            LogName { job: self.job, task: exit.ask, attempt: 1, step: exit.step, stderr: false };
        self.connection.read_log(&exit.node, log).await
    }

    /// Tells the manager that a node is faulty, as when commands fail there and nowhere else.
    ///
    /// Reports from three users within an hour drain the node. To keep away from it meanwhile,
    /// exclude it in later asks.
    pub async fn report_fault(&mut self, node: &str, cause: &str) -> Result<(), Error> {
        let report = ReportFault { session: self.job, node: node.into(), cause: cause.to_owned() };
        self.connection.call(report).await
    }

    /// Frees everything, and returns once the session is stored as succeeded.
    pub async fn end(mut self) -> Result<(), Error> {
        self.send(Request::End { succeeded: true });
        while let Some(events) = self.events.recv().await {
            events?;
        }
        Ok(())
    }

    fn send(&self, request: Request) {
        // If the driver has stopped, the session is over, and the next event says why.
        _ = self.requests.send(request);
    }
}

impl Stream for Session {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.unread.next() {
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(self.events.poll_recv(context)) {
                Some(Ok(events)) => self.unread = events.into_iter(),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}
