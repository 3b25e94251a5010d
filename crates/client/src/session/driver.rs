//! The background half of a session: its connection, its heartbeats and its reconnecting.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use rota_model::JobId;
use rota_model::ask::AskId;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Reader, Wire, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use uuid::Uuid;

use super::Event;
use super::ledger::{Ledger, Request};
use crate::Error;
use crate::connection::CONNECT_TIME;

/// Heartbeats in one of the session's timeouts.
const BEATS_PER_TIMEOUT: u32 = 8;
/// How many heartbeats may go unanswered before the client dials again.
const UNANSWERED_BEATS: u32 = 3;
const SHORTEST_BEAT: Duration = Duration::from_millis(10);
/// The longest beat to a remote manager, so that a leader that has been replaced is soon given up.
const LONGEST_REMOTE_BEAT: Duration = Duration::from_secs(1);
/// How long a manager has to answer an [`Attach`].
const ATTACH_TIME: Duration = Duration::from_secs(30);
/// The pauses between tries to attach.
const BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

/// Carries a session's requests to the manager and its events back, until the session is over.
pub(super) struct Driver {
    endpoint: Endpoint,
    /// What the manager knows the session by.
    handle: Uuid,
    /// How long the manager keeps a session that is silent.
    timeout: Duration,
    requests: UnboundedReceiver<Request>,
    events: UnboundedSender<Result<Vec<Event>, Error>>,
    ledger: Ledger,
}

/// Why a connection is no longer in use.
enum Disconnection {
    /// It failed or fell silent. The session may go on over another.
    Broken,
    /// The session is over. With no failure, it ended as asked.
    SessionClosed(Option<Error>),
}

/// A new connection, and what the manager said as it joined that to the session.
struct Attachment {
    wire: Wire,
    job: JobId,
    timeout: Duration,
    kept: Vec<AskId>,
}

impl Driver {
    pub(super) fn new(
        endpoint: Endpoint,
        requests: UnboundedReceiver<Request>,
        events: UnboundedSender<Result<Vec<Event>, Error>>,
    ) -> Self {
        Self {
            endpoint,
            handle: Uuid::new_v4(),
            timeout: CONNECT_TIME,
            requests,
            events,
            ledger: Ledger::default(),
        }
    }

    /// Serves the session on `wire`, and then on new connections, until it is over.
    pub(super) async fn run(mut self, mut wire: Wire) {
        let failure = loop {
            if let Disconnection::SessionClosed(failure) = self.serve(wire).await {
                break failure;
            }
            match self.attach(None).await {
                Ok((_, new_wire)) => wire = new_wire,
                // Its end was stored, and only the reply was lost.
                Err(failure) if failure.code == Code::InvalidHandle && self.ledger.is_ending() => {
                    break None;
                }
                Err(failure) => break Some(failure),
            }
        };
        if let Some(failure) = failure {
            self.report(Err(failure));
        }
    }

    /// Starts the session, or with no `start` resumes it. It keeps trying for as long as the
    /// session could still be alive.
    pub(super) async fn attach(&mut self, start: Option<Start>) -> Result<(JobId, Wire), Error> {
        let is_resuming = start.is_none();
        let attach = Attach { handle: self.handle, start, holding: self.ledger.grant_ids() };
        let mut last_heard = Instant::now();
        let is_worth_retrying = |failure: &Error| match failure.code {
            // A manager in safe mode keeps the session for as long as that lasts.
            Code::SafeMode if is_resuming => {
                last_heard = Instant::now();
                true
            }
            Code::Unreachable => last_heard.elapsed() < self.timeout,
            _ => false,
        };
        let try_once = || try_attach(&self.endpoint, &attach);
        let attachment = try_once.retry(BACKOFF).when(is_worth_retrying).await?;

        self.timeout = attachment.timeout;
        let revocations = self.ledger.keep_only(&attachment.kept);
        self.report(Ok(revocations));
        Ok((attachment.job, attachment.wire))
    }

    /// Uses one connection for as long as it lasts. Writing never holds up reading.
    async fn serve(&mut self, Wire { reader, mut writer }: Wire) -> Disconnection {
        let (outbox, mut queued) = mpsc::unbounded_channel();
        let send = |message| outbox.send(message).expect("the queue outlives its senders");
        let write = async {
            // A write may fail just because the manager has closed. The reader will find out why.
            _ = writer.drain(&mut queued).await;
            std::future::pending().await
        };
        self.ledger.repeat_requests(&send);
        tokio::select! {
            biased;
            disconnection = self.exchange_messages(reader, &send) => disconnection,
            never = write => never,
        }
    }

    async fn exchange_messages(
        &mut self,
        mut reader: Reader,
        send: &impl Fn(FromFramework),
    ) -> Disconnection {
        let mut beats = self.heartbeats();
        let mut unanswered = 0;
        while unanswered <= UNANSWERED_BEATS {
            tokio::select! {
                biased;
                request = self.requests.recv(), if !self.ledger.is_ending() => {
                    // The channel closes when the framework drops its session.
                    let request = request.unwrap_or(Request::End { succeeded: false });
                    self.ledger.handle_request(request, send);
                }
                message = reader.receive() => match message {
                    Err(_) => return Disconnection::Broken,
                    Ok(ToFramework::Closed(failure)) => {
                        return Disconnection::SessionClosed(failure);
                    }
                    Ok(message) => {
                        unanswered = 0;
                        let events = self.ledger.handle_message(message);
                        self.report(Ok(events));
                    }
                },
                _ = beats.tick() => {
                    unanswered += 1;
                    send(FromFramework::Beat);
                }
            }
        }
        Disconnection::Broken
    }

    fn heartbeats(&self) -> Interval {
        let longest = if self.endpoint.is_remote() { LONGEST_REMOTE_BEAT } else { Duration::MAX };
        let period = (self.timeout / BEATS_PER_TIMEOUT).clamp(SHORTEST_BEAT, longest);
        let mut beats = tokio::time::interval(period);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats
    }

    fn report(&self, events: Result<Vec<Event>, Error>) {
        if events.as_ref().is_ok_and(Vec::is_empty) {
            return;
        }
        // A framework that has dropped its session wants no more events.
        _ = self.events.send(events);
    }
}

async fn try_attach(endpoint: &Endpoint, attach: &Attach) -> Result<Attachment, Error> {
    let (mut wire, _) = endpoint.connect(Purpose::Session, CONNECT_TIME).await?;
    let round_trip = async {
        wire.writer.send(&FromFramework::Attach(Document::new(attach))).await?;
        wire.reader.receive().await
    };
    match tokio::time::timeout(ATTACH_TIME, round_trip).await {
        Ok(Ok(ToFramework::Attached { job, timeout, kept })) => {
            Ok(Attachment { wire, job, timeout, kept })
        }
        Ok(Ok(ToFramework::Closed(Some(failure)))) => Err(failure),
        _ => Err(failure!(Unreachable, "lost the manager")),
    }
}
