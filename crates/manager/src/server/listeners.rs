//! Accepting connections, and finding out who each is.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use rota_model::Name;
use rota_protocol::Wire;
use rota_protocol::handshake::Hello;
use rota_protocol::tls::TlsAcceptor;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;

use super::accepting::{GREETING_TIME, accept_local, check_local_purpose, or_pause};
use super::conversation::converse;
use super::handshakes::Handshakes;
use crate::manager::Manager;
use crate::messages::Admission;

/// Serves a Unix socket for ever. Callers are who the kernel says, and `account_name` names a uid.
pub async fn serve_unix(manager: Manager, listener: UnixListener, account_name: fn(u32) -> Name) {
    let mut names = HashMap::new();
    loop {
        let (stream, uid) = accept_local(&listener).await;
        let user = names.entry(uid).or_insert_with(|| account_name(uid)).clone();
        let manager = manager.clone();
        actix_rt::spawn(async move {
            let mut wire = Wire::new(stream);
            let hello = timeout(GREETING_TIME, Hello::receive(&mut wire)).await??;
            let caller = manager.caller(user);
            let caller = check_local_purpose(&hello, &caller).map(|()| caller);
            converse(&manager, wire, hello, caller).await
        });
    }
}

/// Serves a network address for ever. Callers are who their credentials say.
pub async fn serve_tls(manager: Manager, listener: TcpListener) -> io::Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(manager.identity().server_config()?));
    let mut handshakes = Handshakes::default();
    loop {
        let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
        // Meanwhile the others wait in the kernel's queue.
        let is_cut_off = handshakes.begin().await;
        let manager = manager.clone();
        let acceptor = acceptor.clone();
        actix_rt::spawn(async move {
            let (wire, hello) = tokio::select! {
                greeted = timeout(GREETING_TIME, shake_hands(&acceptor, stream)) => greeted??,
                _ = is_cut_off => return Ok(()),
            };
            match manager.admit(&hello).await {
                Ok(admission) => converse_until_revoked(&manager, wire, hello, admission).await,
                Err(refusal) => converse(&manager, wire, hello, Err(refusal)).await,
            }
        });
    }
}

async fn converse_until_revoked(
    manager: &Manager,
    wire: Wire,
    hello: Hello,
    Admission { caller, mut revoked }: Admission,
) -> io::Result<()> {
    let mut conversation = pin!(converse(manager, wire, hello, Ok(caller)));
    tokio::select! {
        ended = &mut conversation => ended,
        // One last turn sends what was queued before, such as the word that a node has left.
        _ = revoked.changed() => conversation.now_or_never().unwrap_or(Ok(())),
    }
}

async fn shake_hands(acceptor: &TlsAcceptor, stream: TcpStream) -> io::Result<(Wire, Hello)> {
    stream.set_nodelay(true)?;
    let mut wire = Wire::new(acceptor.accept(stream).await?);
    let hello = Hello::receive(&mut wire).await?;
    Ok((wire, hello))
}
