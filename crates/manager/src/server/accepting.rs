//! The first steps of a connection, which are the same at a leader and at a standby.

use std::io;
use std::time::Duration;

use rota_protocol::handshake::{Caller, Hello, Purpose};
use rota_protocol::{Failure, failure};
use tokio::net::{UnixListener, UnixStream};

/// How long a peer may take to say who it is.
pub(crate) const GREETING_TIME: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The next connection to a Unix socket, and the uid that the kernel gives for its peer.
pub(crate) async fn accept_local(listener: &UnixListener) -> (UnixStream, u32) {
    loop {
        let accepted = listener.accept().await.and_then(|(stream, _)| {
            let uid = stream.peer_cred()?.uid();
            Ok((stream, uid))
        });
        if let Some(accepted) = or_pause(accepted).await {
            return accepted;
        }
    }
}

/// Out of descriptors, a listener stays ready, so it must not be tried again at once.
pub(crate) async fn or_pause<T>(accepted: io::Result<T>) -> Option<T> {
    if let Err(error) = &accepted {
        tracing::warn!(%error, "cannot accept a connection");
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
    accepted.ok()
}

/// Checks that an account of this machine may connect for that purpose with no ticket.
pub(crate) fn check_local_purpose(hello: &Hello, caller: &Caller) -> Result<(), Failure> {
    if matches!(hello.purpose.of_peer(), Purpose::Agent { .. }) && !caller.is_admin() {
        return Err(failure!(
            Forbidden,
            "only an admin's agent may join without a ticket; use --join"
        ));
    }
    Ok(())
}
