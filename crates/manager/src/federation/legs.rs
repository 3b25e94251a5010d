//! A framework's session at one member: attaching it, and keeping it alive.

use std::time::Duration;

use futures_util::future::join_all;
use rota_model::ask::AskId;
use rota_model::{JobId, Name};
use rota_protocol::handshake::Purpose;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Failure, Wire, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;
use uuid::Uuid;

use super::{Federation, Link, Spread};
use crate::Cluster;
use crate::records::keys;
use crate::storage::put;

const BEAT: Duration = Duration::from_secs(1);
/// A member that is silent this long is left out.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);

pub(super) struct Leg {
    pub(super) wire: Wire,
    session: (Uuid, JobId),
    pub(super) kept: Vec<AskId>,
}

pub(super) async fn attach_all(
    cluster: &Cluster,
    federation: &Federation,
    job: JobId,
    user: &Name,
    (start, holding): (&Start, &[AskId]),
) -> Result<Vec<Result<Leg, Failure>>, Failure> {
    let old = Spread::read(cluster, job).await?;
    let attach = async |member: &super::Member| {
        let (link, silent) =
            (&member.link, || failure!(Unavailable, "member {} is silent", member.link.name));
        // A router that has only just started has heard from nobody, and must not give up their grants.
        if member.standing.borrow().message.is_some() {
            return Err(silent());
        }
        let resume_or_begin = async {
            if let Some(&(handle, _)) = old.sessions.get(&link.name) {
                match attach(link, user, Attach { handle, start: None, holding: holding.to_vec() })
                    .await
                {
                    Err(failure) if failure.code == Code::InvalidHandle => {}
                    outcome => return outcome,
                }
            }
            attach(
                link,
                user,
                Attach { handle: Uuid::new_v4(), start: Some(start.clone()), holding: Vec::new() },
            )
            .await
        };
        timeout(PATIENCE, resume_or_begin).await.map_err(|_| silent())?.map_err(|it| link.blame(it))
    };
    let (legs, mut new) = (join_all(federation.members.iter().map(attach)).await, old.clone());
    let named = federation.members.iter().zip(&legs);
    new.sessions.extend(
        named.filter_map(|(it, leg)| Some((it.link.name.clone(), leg.as_ref().ok()?.session))),
    );
    if new != old {
        cluster.storage.commit(vec![put(keys::of_job(keys::SPREADS, job), &new)]).await?;
    }
    Ok(legs)
}

async fn attach(link: &Link, user: &Name, attach: Attach) -> Result<Leg, Failure> {
    let (mut wire, _) = link.endpoint(Some(user)).connect(Purpose::Session, PATIENCE).await?;
    _ = wire.writer.send(&FromFramework::Attach(Document::new(&attach))).await;
    match wire.reader.receive().await {
        Ok(ToFramework::Attached { job, kept, .. }) => {
            Ok(Leg { wire, session: (attach.handle, job), kept })
        }
        Ok(ToFramework::Closed(Some(failure))) => Err(failure),
        _ => Err(failure!(Unreachable, "the connection was lost")),
    }
}

/// Runs one leg until it closes or falls silent.
pub(super) async fn pump(
    member: usize,
    Wire { mut reader, mut writer }: Wire,
    mut queued: UnboundedReceiver<FromFramework>,
    inbox: mpsc::Sender<(usize, ToFramework)>,
) -> Option<()> {
    let listen = async {
        loop {
            match timeout(PATIENCE, reader.receive()).await.ok()?.ok()? {
                ToFramework::Closed(_) => return Some(()),
                ToFramework::Beat => {}
                message => inbox.send((member, message)).await.ok()?,
            }
        }
    };
    let speak = async {
        let mut beats = tokio::time::interval(BEAT);
        loop {
            let message = tokio::select! {
                message = queued.recv() => message?,
                _ = beats.tick() => FromFramework::Beat,
            };
            writer.send(&message).await.ok()?;
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = speak => ended,
    }
}
