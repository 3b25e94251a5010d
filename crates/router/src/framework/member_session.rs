//! A framework's session at one member: attaching it, and keeping it alive.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_federation::job::Spread;
use rota_manager::store::{Storage, put};
use rota_model::ask::AskId;
use rota_model::{JobId, Name};
use rota_protocol::handshake::Purpose;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Failure, Wire, failure};
use tokio::sync::mpsc::{Sender, UnboundedReceiver};
use tokio::time::timeout;
use uuid::Uuid;

use crate::client::MemberClient;
use crate::members::{Member, Members};
use crate::records::{read_spread, spread_key};

const BEAT_PERIOD: Duration = Duration::from_secs(1);
/// A member that is silent this long is left out.
pub(super) const MEMBER_PATIENCE: Duration = Duration::from_secs(4);

/// An attached session at one member.
pub(super) struct MemberSession {
    wire: Wire,
    handle: Uuid,
    job: JobId,
    /// The grants there that still stand.
    pub(super) kept: Vec<AskId>,
}

/// What a framework's sessions are attached with.
pub(super) struct Attachment {
    /// The id of its session at the router.
    pub(super) job: JobId,
    pub(super) user: Name,
    pub(super) start: Start,
    pub(super) holding: Vec<AskId>,
}

impl Attachment {
    /// Attaches at every member, and stores the handles. It gives each member's session or failure.
    pub(super) async fn attach_all(
        &self,
        members: &Members,
        storage: &Storage,
    ) -> Result<Vec<Result<MemberSession, Failure>>, Failure> {
        let stored = read_spread(storage, self.job).await?;
        let all = members.all();
        let attach = async |member: &Arc<Member>| match members.is_present(member) {
            true => self.attach_at(member, &stored).await,
            false => Err(failure!(Refused, "{} is no longer a member", member.client.name)),
        };
        let sessions = join_all(all.iter().map(attach)).await;

        let mut spread = stored.clone();
        for (member, session) in all.iter().zip(&sessions) {
            if let Ok(session) = session {
                spread.sessions.insert(member.client.name.clone(), (session.handle, session.job));
            }
        }
        if spread != stored {
            storage.commit(vec![put(spread_key(self.job), &spread)]).await?;
        }
        Ok(sessions)
    }

    async fn attach_at(&self, member: &Member, stored: &Spread) -> Result<MemberSession, Failure> {
        let client = &member.client;
        let silent = || failure!(Unavailable, "member {} is silent", client.name);
        // A router that has only just started has heard from nobody, and must not give up their grants.
        if member.is_known_to_be_away() {
            return Err(silent());
        }
        let old_handle = stored.sessions.get(&client.name).map(|&(handle, _)| handle);
        let attached = timeout(MEMBER_PATIENCE, self.resume_or_begin(client, old_handle)).await;
        attached.map_err(|_| silent())?.map_err(|failure| client.attribute(failure))
    }

    async fn resume_or_begin(
        &self,
        client: &MemberClient,
        old_handle: Option<Uuid>,
    ) -> Result<MemberSession, Failure> {
        if let Some(handle) = old_handle {
            let resume = Attach { handle, start: None, holding: self.holding.clone() };
            match self.connect(client, resume).await {
                Err(failure) if failure.code == Code::InvalidHandle => {}
                outcome => return outcome,
            }
        }
        let start = Some(self.start.clone());
        self.connect(client, Attach { handle: Uuid::new_v4(), start, holding: Vec::new() }).await
    }

    async fn connect(
        &self,
        client: &MemberClient,
        attach: Attach,
    ) -> Result<MemberSession, Failure> {
        let lost = || failure!(Unreachable, "the connection was lost");
        let endpoint = client.endpoint(Some(&self.user));
        let (mut wire, _) = endpoint.connect(Purpose::Session, MEMBER_PATIENCE).await?;
        wire.writer
            .send(&FromFramework::Attach(Document::new(&attach)))
            .await
            .map_err(|_| lost())?;
        match wire.reader.receive().await {
            Ok(ToFramework::Attached { job, kept, .. }) => {
                Ok(MemberSession { wire, handle: attach.handle, job, kept })
            }
            Ok(ToFramework::Closed(Some(failure))) => Err(failure),
            _ => Err(lost()),
        }
    }
}

impl MemberSession {
    /// Sends what is queued for the member, and passes on what it says with its index. It returns
    /// when the session closes or falls silent.
    pub(super) async fn run(
        self,
        member: usize,
        mut queued: UnboundedReceiver<FromFramework>,
        heard: Sender<(usize, ToFramework)>,
    ) {
        let Wire { mut reader, mut writer } = self.wire;
        let listen = async {
            while let Ok(Ok(message)) = timeout(MEMBER_PATIENCE, reader.receive()).await {
                match message {
                    ToFramework::Closed(_) => return,
                    ToFramework::Beat => {}
                    message => {
                        if heard.send((member, message)).await.is_err() {
                            return;
                        }
                    }
                }
            }
        };
        let speak = async {
            let mut beats = tokio::time::interval(BEAT_PERIOD);
            loop {
                let next = tokio::select! {
                    message = queued.recv() => message,
                    _ = beats.tick() => Some(FromFramework::Beat),
                };
                let Some(message) = next else { return };
                if writer.send(&message).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = listen => {}
            () = speak => {}
        }
    }
}
