//! Accepting ranks, and passing each to the server of its protocol.

use std::io;
use std::net::SocketAddr;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};

use crate::peers::Peers;
use crate::pmi::{self, Pmi};
use crate::pmix::Pmix;
use crate::variables::Address;
use crate::world::World;

/// Serves the ranks that connect, until none is left. One must be waiting already.
pub async fn serve(
    listener: TcpListener,
    address: Address,
    peers: impl Peers,
) -> anyhow::Result<()> {
    let mut arrivals = accept_own(&listener).await?;
    if arrivals.is_empty() {
        return Ok(());
    }
    let world = World::join(address, peers).await?;
    let pmi = Pmi::new(&world);
    let pmix = Pmix::new(&world);
    let serve_rank = async |stream: TcpStream| {
        // No message of PMIx begins with PMI's first letter.
        let mut first = [0];
        match stream.peek(&mut first).await {
            Ok(1) if first[0] == pmi::FIRST_BYTE => pmi.serve(stream).await,
            Ok(1) => pmix.serve(stream).await,
            _ => {}
        }
    };

    let mut ranks = FuturesUnordered::new();
    let mut library_requests = std::pin::pin!(pmix.answer_library());
    loop {
        ranks.extend(arrivals.drain(..).map(&serve_rank));
        tokio::select! {
            accepted = accept_own(&listener) => arrivals = accepted?,
            _ = ranks.next() => if ranks.is_empty() {
                return Ok(());
            },
            never = &mut library_requests => match never {},
        }
    }
}

/// Waits for connections, and drops those of other users. Any account can reach a loopback port.
async fn accept_own(listener: &TcpListener) -> io::Result<Vec<TcpStream>> {
    let mut accepted = vec![listener.accept().await?];
    while let Some(next) = listener.accept().now_or_never() {
        accepted.push(next?);
    }
    let own_address = listener.local_addr()?;
    let sockets = procfs::net::tcp().map_err(io::Error::other)?;
    // SAFETY: this call takes no pointer, and cannot fail.
    let own_uid = unsafe { libc::geteuid() };
    // The table may skip an entry while it changes, so a socket that is missing is looked for again.
    let owner_in = |sockets: &[procfs::net::TcpNetEntry], peer: SocketAddr| {
        let ends = (peer, own_address);
        let found = sockets.iter().find(|it| (it.local_address, it.remote_address) == ends);
        found.map(|socket| socket.uid)
    };
    let mut own = Vec::new();
    for (stream, peer) in accepted {
        let look_again = || (0..3).find_map(|_| owner_in(&procfs::net::tcp().ok()?, peer));
        if owner_in(&sockets, peer).or_else(look_again) == Some(own_uid) {
            stream.set_nodelay(true)?;
            own.push(stream);
        }
    }
    Ok(own)
}
