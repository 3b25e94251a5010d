//! A framework's side of a session.

mod driver;

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rota_model::ask::{AskId, Locality, RevokeReason, Shape};
use rota_model::job::{Command, Priority};
use rota_model::view::Reason;
use rota_model::{JobId, Name, Resources, Timestamp};
use rota_protocol::agent::LogName;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::failure;
use rota_protocol::session::Start;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::{Client, Error};
use driver::{Driver, Wish};

#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    /// Orders the session in a pool whose order is `deadline`.
    pub deadline: Option<Timestamp>,
}

/// A wish for one grant.
#[derive(Clone, Debug)]
pub struct Ask {
    shape: Arc<Shape>,
    prefer: Vec<Name>,
    exclude: Vec<Name>,
}

impl Ask {
    pub fn new(shape: Shape) -> Self {
        Self { shape: Arc::new(shape), prefer: Vec::new(), exclude: Vec::new() }
    }

    /// One slot of a type such as `map`.
    pub fn slot(kind: &str) -> Self {
        let resources = Resources { named: [(kind.into(), 1)].into(), ..Resources::default() };
        Self::new(Shape { resources, ..Shape::default() })
    }

    /// Nodes or racks to try first.
    pub fn prefer<N: Into<Name>>(mut self, places: impl IntoIterator<Item = N>) -> Self {
        self.prefer.extend(places.into_iter().map(Into::into));
        self
    }

    /// Nodes or racks never to use.
    pub fn exclude<N: Into<Name>>(mut self, places: impl IntoIterator<Item = N>) -> Self {
        self.exclude.extend(places.into_iter().map(Into::into));
        self
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    Granted(Grant),
    /// The grant is gone, with whatever ran on it. To have another, ask again.
    Revoked(AskId, RevokeReason),
    /// A command has ended. Its grant stands until it is released.
    Exited(Exit),
    /// These asks were not taken. The session goes on.
    Rejected(Vec<AskId>, Error),
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    pub ask: AskId,
    pub node: Name,
    pub locality: Locality,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    pub ask: AskId,
    /// Which of the grant's commands it was, from 0.
    pub step: u32,
    pub node: Name,
    /// 128+N for signal N. `None` if it never ran.
    pub code: Option<i32>,
    /// `None` if it succeeded.
    pub failure: Option<Reason>,
    pub message: Option<String>,
}

/// Stays alive, and reconnects, in the background. Dropping it ends the session as failed.
pub struct Session {
    job: JobId,
    next_ask: AskId,
    wishes: UnboundedSender<Wish>,
    events: UnboundedReceiver<Result<Vec<Event>, Error>>,
    unread: std::vec::IntoIter<Event>,
    client: Client,
}

impl Session {
    pub(crate) async fn start(endpoint: Endpoint, options: SessionOptions) -> Result<Self, Error> {
        let SessionOptions { name, pool, priority, deadline } = options;
        let (wishes, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = mpsc::unbounded_channel();
        let mut driver = Driver::new(endpoint.clone(), inbox, outbox);
        let (job, wire) = driver.attach(Some(Start { name, pool, priority, deadline })).await?;
        tokio::spawn(driver.run(wire));
        Ok(Self {
            job,
            next_ask: 0,
            wishes,
            events,
            unread: Vec::new().into_iter(),
            client: Client::at(endpoint),
        })
    }

    /// As `rota jobs` lists it.
    pub fn id(&self) -> JobId {
        self.job
    }

    /// Returns the asks' ids, in order.
    pub fn ask(&mut self, asks: impl IntoIterator<Item = Ask>) -> Range<AskId> {
        let (first, asks) = (self.next_ask, Vec::from_iter(asks));
        self.next_ask += asks.len() as u64;
        _ = self.wishes.send(Wish::Ask(first, asks));
        first..self.next_ask
    }

    /// Runs a command on a grant. [`Event::Exited`] follows, or else [`Event::Revoked`].
    pub fn launch(&self, grant: AskId, command: &Command) -> Result<(), Error> {
        command.validate()?;
        _ = self.wishes.send(Wish::Launch(grant, rota_protocol::Document::new(command)));
        Ok(())
    }

    /// Frees grants, stopping whatever runs on them, and withdraws asks that still wait.
    pub fn release(&self, asks: impl IntoIterator<Item = AskId>) {
        _ = self.wishes.send(Wish::Release(asks.into_iter().collect()));
    }

    /// An error means that the session is over. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let next = futures_util::StreamExt::next(self).await;
        next.unwrap_or_else(|| {
            Err(failure!(InvalidHandle, "the session has ended; start a new one"))
        })
    }

    /// What a command wrote to its stdout, if its agent kept that.
    pub async fn output(&mut self, exit: &Exit) -> Result<Vec<u8>, Error> {
        let log =
            LogName { job: self.job, task: exit.ask, attempt: 1, step: exit.step, stderr: false };
        self.client.read_all(&exit.node, log).await
    }

    /// Frees everything, and returns once the session is stored as succeeded.
    pub async fn end(mut self) -> Result<(), Error> {
        _ = self.wishes.send(Wish::End);
        while let Some(events) = self.events.recv().await {
            events?;
        }
        Ok(())
    }
}

impl futures_util::Stream for Session {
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
