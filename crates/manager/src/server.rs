//! Sockets. A broken, slow or hostile connection ends only itself.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rota_model::Name;
use rota_protocol::agent::{FromAgent, ToAgent};
use rota_protocol::calls::{Request, Response};
use rota_protocol::handshake::{Caller, Hello, Purpose, VERSION, Welcome};
use rota_protocol::session::{FromFramework, ToFramework};
use rota_protocol::tls::TlsAcceptor;
use rota_protocol::{Failure, Wire, failure};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::timeout;

pub use crate::access::Admission;
use crate::access::ToAccess;
use crate::cluster::ask;
use crate::strangers::Strangers;
use crate::{AgentLink, Cluster, FrameworkLink, service};

/// How long a peer may take to say who it is.
pub(crate) const GREETING_TIME: Duration = Duration::from_secs(10);
/// A connection that is owed this many replies is not read until it has taken some.
const CALLS_IN_FLIGHT: usize = 64;
/// A framework's messages that may be in its session's mailbox at once.
const UNPACED: u32 = 128;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Callers are who the kernel says they are. `account` names a uid.
pub async fn serve_unix(cluster: Arc<Cluster>, listener: UnixListener, account: fn(u32) -> Name) {
    let mut names = std::collections::HashMap::new();
    loop {
        let accepted =
            listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)));
        let Some((uid, stream)) = or_pause(accepted).await else { continue };
        let (cluster, user) =
            (cluster.clone(), names.entry(uid).or_insert_with(|| account(uid)).clone());
        actix_rt::spawn(async move {
            let mut wire = Wire::new(stream);
            let hello = timeout(GREETING_TIME, Hello::receive(&mut wire)).await??;
            let caller = cluster.caller(user);
            let caller = local_refusal(&hello, &caller).map(|()| caller);
            converse(&cluster, wire, hello, caller).await
        });
    }
}

pub(crate) fn local_refusal(hello: &Hello, caller: &Caller) -> Result<(), Failure> {
    match hello.purpose {
        Purpose::Agent { .. } if !caller.is_admin() => {
            Err(failure!(Forbidden, "only an admin's agent may join without a ticket; use --join"))
        }
        _ => Ok(()),
    }
}

pub async fn serve_tls(cluster: Arc<Cluster>, listener: TcpListener) -> io::Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(cluster.identity.server_config()?));
    let mut strangers = Strangers::default();
    loop {
        let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
        // Meanwhile the others wait in the kernel's queue.
        let turned_away = strangers.enter().await;
        let (cluster, acceptor) = (cluster.clone(), acceptor.clone());
        actix_rt::spawn(async move {
            let greeting = async {
                stream.set_nodelay(true)?;
                let mut wire = Wire::new(acceptor.accept(stream).await?);
                io::Result::Ok((Hello::receive(&mut wire).await?, wire))
            };
            let (hello, wire) = tokio::select! {
                greeted = timeout(GREETING_TIME, greeting) => greeted??,
                _ = turned_away => return Ok(()),
            };
            match admit(&cluster, &hello).await {
                Ok(Admission { caller, mut revoked }) => tokio::select! {
                    ended = converse(&cluster, wire, hello, Ok(caller)) => ended,
                    _ = revoked.changed() => Ok(()),
                },
                Err(refusal) => converse(&cluster, wire, hello, Err(refusal)).await,
            }
        });
    }
}

pub async fn admit(cluster: &Cluster, hello: &Hello) -> Result<Admission, Failure> {
    let proof = hello
        .proof
        .ok_or_else(|| failure!(Unauthenticated, "there is no credential; run `rota login`"))?;
    let (purpose, acting_for) = (hello.purpose.clone(), hello.acting_for.clone());
    ask(&cluster.access, |reply| ToAccess::Admit(proof, purpose, acting_for, reply)).await?
}

/// Out of descriptors, the listener stays ready, so it must not be tried again at once.
pub(crate) async fn or_pause<T>(accepted: io::Result<T>) -> Option<T> {
    if let Err(error) = &accepted {
        tracing::warn!(%error, "cannot accept a connection");
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
    accepted.ok()
}

async fn converse(
    cluster: &Cluster,
    mut wire: Wire,
    hello: Hello,
    caller: Result<Caller, Failure>,
) -> io::Result<()> {
    let seated = caller.and_then(|caller| Ok((cluster.seats.take(cluster, &caller)?, caller)));
    let version = hello.version.min(VERSION);
    let welcome = seated.clone().map(|(_, caller)| Welcome { version, caller });
    wire.writer.send(&welcome).await?;
    match (welcome, hello.purpose) {
        (Err(_), _) => Ok(()),
        (Ok(Welcome { caller, .. }), Purpose::Calls) => answer_calls(cluster, wire, caller).await,
        (Ok(Welcome { caller, .. }), Purpose::Session) => {
            relay_session(cluster, wire, caller).await
        }
        (Ok(_), Purpose::Agent { node }) => relay_agent(cluster, wire, node).await,
    }
}

async fn answer_calls(cluster: &Cluster, mut wire: Wire, caller: Caller) -> io::Result<()> {
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(response) = in_flight.next() => wire.writer.send::<Response>(&response).await?,
            request = wire.reader.receive(), if in_flight.len() < CALLS_IN_FLIGHT => {
                let (Request { id, name, body }, caller) = (request?, &caller);
                in_flight.push(async move { Response { id, body: service::route(cluster, caller, &name, body).await } });
            }
        }
    }
}

async fn relay_session(cluster: &Cluster, mut wire: Wire, caller: Caller) -> io::Result<()> {
    let FromFramework::Attach(attach) = timeout(GREETING_TIME, wire.reader.receive()).await??
    else {
        return Ok(());
    };
    let (mut attach, federation) = (attach.read().map_err(io::Error::other)?, cluster.federation());
    // A router's own session holds no grants.
    let at_members = federation.map(|it| (it, std::mem::take(&mut attach.holding)));
    let (link, mut pushes) = match FrameworkLink::attach(cluster, caller.clone(), attach).await {
        Ok(attached) => attached,
        Err(refusal) => return wire.writer.send(&ToFramework::Closed(Some(refusal))).await,
    };
    if let Some((federation, holding)) = at_members {
        let relay = crate::federation::relay_session(
            cluster,
            federation,
            wire,
            (link, pushes),
            (caller, holding),
        );
        return Box::pin(relay).await;
    }
    // While a write waits, nothing is read; so a client that never reads cannot pile up grants.
    let (mut batch, mut turns) = (Vec::new(), (0..UNPACED).cycle());
    loop {
        tokio::select! {
            biased;
            count = pushes.recv_many(&mut batch, 256) => {
                batch.drain(..).try_for_each(|push| wire.writer.queue(&push))?;
                wire.writer.flush().await?;
                if count == 0 {
                    return Ok(());
                }
            }
            message = wire.reader.receive() => match message? {
                FromFramework::Ask { shapes, places, asks } => {
                    let count = asks.len();
                    link.deliver_in_turn(FromFramework::Ask { shapes, places, asks }).await;
                    cluster.turns.after_decoding(count).await;
                }
                other if turns.next() != Some(0) => link.deliver(other),
                other => link.deliver_in_turn(other).await,
            },
        }
    }
}

async fn relay_agent(cluster: &Cluster, mut wire: Wire, node: Name) -> io::Result<()> {
    wire.writer.send(&AgentLink::greeting(cluster)).await?;
    let FromAgent::Report(report) = timeout(GREETING_TIME, wire.reader.receive()).await?? else {
        return Ok(());
    };
    let joined = async { AgentLink::join(cluster, node, report.read()?).await };
    let (link, mut orders) = match joined.await {
        Ok(joined) => joined,
        Err(refusal) => return wire.writer.send(&ToAgent::Refused(refusal)).await,
    };
    let listen = async {
        loop {
            let (message, read_at) = (wire.reader.receive().await?, tokio::time::Instant::now());
            let is_beat = matches!(message, FromAgent::Beat);
            link.deliver_in_turn(message).await;
            if is_beat {
                cluster.metrics.heartbeat.observe(read_at.elapsed().as_secs_f64());
            }
        }
    };
    tokio::select! {
        biased;
        ended = listen => ended,
        ended = wire.writer.drain(&mut orders) => ended,
    }
}
