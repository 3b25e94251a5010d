//! One connection of a framework, from its attach to its end.

use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rota_federation::job::is_temporary;
use rota_manager::store::Storage;
use rota_manager::{FrameworkLink, Frameworks, Publisher, Settings};
use rota_model::Name;
use rota_protocol::calls::MemberState;
use rota_protocol::handshake::Caller;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Failure, Wire, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, interval_at};

use super::member_session::{Attachment, MEMBER_PATIENCE, MemberSession};
use super::metering::GrantMeter;
use super::splitter::Splitter;
use crate::members::Members;

/// What the relays of frameworks use.
pub(crate) struct FrameworkPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) publisher: Publisher,
    pub(crate) frameworks: Frameworks,
    pub(crate) members: Arc<Members>,
}

/// Serves a framework's connection until it ends, or must be made afresh.
pub(crate) async fn serve(
    peers: &FrameworkPeers,
    mut client: Wire,
    caller: Caller,
    mut attach: Attach,
) -> io::Result<()> {
    // The router's own session holds no grants. It gives the framework its id, timeout and end.
    let holding = std::mem::take(&mut attach.holding);
    let (own_session, mut own_messages) = match peers.frameworks.attach(&caller, attach).await {
        Ok(attached) => attached,
        Err(refusal) => return client.writer.send(&ToFramework::Closed(Some(refusal))).await,
    };
    let Some(ToFramework::Attached { job, timeout, .. }) = own_messages.recv().await else {
        return Ok(());
    };

    let view = peers.publisher.published(job).await.map_err(io::Error::other)?;
    let start = Start {
        name: view.name.clone(),
        pool: Some(view.pool.clone()),
        priority: view.priority,
        deadline: view.deadline,
    };
    let attachment = Attachment { job, user: caller.user, start, holding };
    let sessions = attachment.attach_all(&peers.members, &peers.storage).await;
    let sessions = sessions.map_err(io::Error::other)?;
    if let Some(refusal) = refusal_by_all(&sessions) {
        own_session.deliver(FromFramework::End { succeeded: false });
        return client.writer.send(&ToFramework::Closed(Some(refusal))).await;
    }

    let mut relay = Relay {
        peers,
        client,
        own_session,
        pool: view.pool.clone(),
        splitter: Splitter::new(&peers.members),
        meter: GrantMeter::new(peers.settings.clock.clone(), peers.publisher.clone(), &view),
        present: peers.members.present_names(),
        away: Vec::new(),
        ending: None,
    };
    let (speaker, heard) = mpsc::channel(1);
    let running = FuturesUnordered::new();
    for (member, session) in sessions.into_iter().enumerate() {
        match session {
            Ok(session) => {
                let (outbox, queued) = mpsc::unbounded_channel();
                relay.splitter.add_session(member, outbox, &session.kept);
                running.push(session.run(member, queued, speaker.clone()));
            }
            Err(failure) if is_temporary(&failure) => relay.away.push(member),
            Err(_) => {}
        }
    }
    let kept = relay.splitter.asks();
    relay.client.writer.send(&ToFramework::Attached { job, timeout, kept }).await?;
    relay.run(running, heard, own_messages).await
}

/// The first member's refusal, if every member has refused for good.
fn refusal_by_all(sessions: &[Result<MemberSession, Failure>]) -> Option<Failure> {
    let is_refused =
        |session: &Result<_, Failure>| session.as_ref().is_err_and(|why| !is_temporary(why));
    let first = sessions.first()?.as_ref().err()?;
    sessions.iter().all(is_refused).then(|| first.clone())
}

/// Passes messages both ways between a framework and its sessions at the members.
struct Relay<'a> {
    peers: &'a FrameworkPeers,
    client: Wire,
    own_session: FrameworkLink,
    pool: Name,
    splitter: Splitter<'a>,
    meter: GrantMeter,
    /// The members that the configuration had when it attached.
    present: Vec<Name>,
    /// The members that could not be attached at, and may come back.
    away: Vec<usize>,
    ending: Option<Ending>,
}

/// A session's end. The members' sessions end first, and then the router's own.
struct Ending {
    succeeded: bool,
    /// What the router's own session said as it closed, once it has.
    last_word: Option<ToFramework>,
}

impl Relay<'_> {
    async fn run(
        mut self,
        mut member_sessions: FuturesUnordered<impl Future<Output = ()>>,
        mut heard: mpsc::Receiver<(usize, ToFramework)>,
        mut own_messages: UnboundedReceiver<ToFramework>,
    ) -> io::Result<()> {
        let mut checks = interval_at(Instant::now() + MEMBER_PATIENCE, MEMBER_PATIENCE);
        loop {
            let mut members_have_changed = false;
            tokio::select! {
                Some((member, message)) = heard.recv() => {
                    self.meter.hear_member(&message);
                    self.client.writer.send(&self.splitter.pass_up(member, message)).await?;
                }
                Some(message) = own_messages.recv() => self.hear_own_session(message).await?,
                message = self.client.reader.receive() => self.hear_client(message?).await?,
                Some(()) = member_sessions.next() => members_have_changed = true,
                _ = checks.tick() => {
                    self.meter.report();
                    members_have_changed = self.have_members_changed();
                }
            }
            match &self.ending {
                None if members_have_changed => return Ok(()),
                Some(Ending { last_word, succeeded }) if member_sessions.is_empty() => {
                    match last_word {
                        Some(last_word) => return self.client.writer.send(last_word).await,
                        None => {
                            self.own_session.deliver(FromFramework::End { succeeded: *succeeded })
                        }
                    }
                }
                _ => {}
            }
        }
    }

    async fn hear_own_session(&mut self, message: ToFramework) -> io::Result<()> {
        if !matches!(message, ToFramework::Closed(_)) {
            return self.client.writer.send(&message).await;
        }
        self.begin_end(false).last_word = Some(message);
        Ok(())
    }

    async fn hear_client(&mut self, message: FromFramework) -> io::Result<()> {
        self.meter.hear_framework(&message);
        match message {
            FromFramework::Ask { shapes, places, asks } => {
                let config = self.peers.settings.config();
                let policy = config.federation_of(Some(&self.pool));
                // While a member is away, the asks wait: they are sent again when it returns.
                if let Err(asks) = self.splitter.ask(policy, &shapes, &places, asks)
                    && self.away.is_empty()
                {
                    let refusal = failure!(
                        Refused,
                        "no member that takes this session has a weight in its pool"
                    );
                    self.client.writer.send(&ToFramework::Rejected(asks, refusal)).await?;
                }
            }
            FromFramework::Release(asks) => self.splitter.release(asks),
            FromFramework::Launch { ask, .. } => self.splitter.send_about(ask, message),
            FromFramework::Beat => self.own_session.deliver(message),
            FromFramework::End { succeeded } => {
                self.begin_end(succeeded);
            }
            // A connection attaches once, with its first message.
            FromFramework::Attach(_) => {}
        }
        Ok(())
    }

    /// Ends the members' sessions, unless that has begun.
    fn begin_end(&mut self, succeeded: bool) -> &mut Ending {
        self.ending.get_or_insert_with(|| {
            self.splitter.end(succeeded);
            Ending { succeeded, last_word: None }
        })
    }

    fn have_members_changed(&self) -> bool {
        let members = self.peers.members.all();
        let has_returned = |&member: &usize| members[member].state() == MemberState::Up;
        self.away.iter().any(has_returned) || self.peers.members.present_names() != self.present
    }
}
