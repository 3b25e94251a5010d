//! Where an executor's workers reach it, and its end of their connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rota_protocol::tls::{Identity, TlsAcceptor};
use rota_protocol::{Failure, Secret, Wire, failure};
use tokio::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

use crate::channel::{self, BEAT_PERIOD};
use crate::messages::{Greeting, Invitation, Parcel, RELEASE, ToWorker, WorkerId};
use crate::pool::Input;

/// How long a peer has to show that it is a worker, and how many may be doing so at once.
const GREETING_TIME: Duration = Duration::from_secs(20);
const GREETINGS_AT_ONCE: usize = 128;
/// The pause after a connection could not be accepted, as when there is no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The most parcels that share one write.
const PARCELS_PER_WRITE: usize = 1024;

/// What the executor's owner says of where it can be reached. What is unset is worked out.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    /// An address and a port, which may be 0.
    pub listen: Option<String>,
    /// A host, or a host and a port, that leads to it from the nodes.
    pub advertise: Option<String>,
}

/// A port that takes only this executor's workers, over TLS.
pub(crate) struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    /// For worker 0. Those of the others differ only in the number.
    pub(crate) invitation: Invitation,
}

impl Listener {
    /// Listens beyond loopback only if the manager does, at these addresses.
    pub(crate) async fn open(
        given: &Addresses,
        manager: &[String],
        is_manager_local: bool,
    ) -> Result<Self, Failure> {
        let outside: Vec<&str> =
            manager.iter().map(String::as_str).filter(|address| !is_loopback(address)).collect();
        let mut own_addresses = Vec::new();
        for address in &outside {
            own_addresses.extend(own_address_towards(address).await.ok());
        }
        let default: IpAddr = if own_addresses.iter().any(IpAddr::is_ipv6) {
            Ipv6Addr::UNSPECIFIED.into()
        } else if outside.is_empty() && given.advertise.is_none() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let listen =
            given.listen.clone().unwrap_or_else(|| SocketAddr::new(default, 0).to_string());
        let cannot_listen = |error: io::Error| {
            failure!(Invalid, "cannot listen on {listen}: {error}; give one such as 0.0.0.0:7500")
        };
        let socket = TcpListener::bind(&listen).await.map_err(cannot_listen)?;
        let bound = socket.local_addr().map_err(cannot_listen)?;

        let with_port = |ip: IpAddr| SocketAddr::new(ip, bound.port()).to_string();
        let mut addresses = Vec::new();
        if let Some(advertised) = &given.advertise {
            addresses.push(with_default_port(advertised, bound.port()));
        } else if bound.ip().is_unspecified() {
            addresses
                .extend(own_addresses.into_iter().filter(|ip| !ip.is_loopback()).map(with_port));
            // A machine's own name often stands for loopback on it, and for the machine elsewhere.
            for address in outside.into_iter().filter(|_| is_manager_local) {
                addresses.push(format!("{}:{}", host_of(address), bound.port()));
            }
            addresses.push(with_port(Ipv4Addr::LOCALHOST.into()));
            addresses.dedup();
        } else {
            addresses.push(bound.to_string());
        }
        Self::with_new_identity(socket, addresses)
            .map_err(|error| failure!(Unavailable, "cannot make a certificate: {error}"))
    }

    fn with_new_identity(socket: TcpListener, addresses: Vec<String>) -> io::Result<Self> {
        let identity = Identity::generate()?;
        let invitation = Invitation {
            release: RELEASE.to_owned(),
            addresses,
            fingerprint: identity.fingerprint(),
            greeting: Greeting { worker: 0, secret: Secret::random() },
        };
        let acceptor = TlsAcceptor::from(Arc::new(identity.server_config()?));
        Ok(Self { socket, acceptor, invitation })
    }

    /// Passes on each connection that proves to be a worker's, and closes all others. It never returns.
    pub(crate) async fn accept(self, arrivals: UnboundedSender<(WorkerId, Wire)>) {
        let greetings = Arc::new(Semaphore::new(GREETINGS_AT_ONCE));
        let secret = self.invitation.greeting.secret;
        loop {
            let permit = greetings.clone().acquire_owned().await;
            let Ok((stream, _)) = self.socket.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let greeting = timeout(GREETING_TIME, greet(stream, self.acceptor.clone(), secret));
            let arrivals = arrivals.clone();
            tokio::spawn(async move {
                if let Ok(Ok(arrival)) = greeting.await {
                    _ = arrivals.send(arrival);
                }
                drop(permit);
            });
        }
    }
}

async fn greet(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    secret: Secret,
) -> io::Result<(WorkerId, Wire)> {
    stream.set_nodelay(true)?;
    let mut wire = Wire::new(acceptor.accept(stream).await?);
    let greeting: Greeting = wire.reader.receive_greeting().await?;
    // Digests are compared in constant time.
    if greeting.secret.digest() != secret.digest() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok((greeting.worker, wire))
}

/// Carries parcels both ways, until the connection fails or `outbox` closes.
pub(crate) async fn serve(
    worker: WorkerId,
    Wire { mut reader, mut writer }: Wire,
    mut outbox: UnboundedReceiver<Parcel<ToWorker>>,
    inputs: UnboundedSender<Input>,
) {
    let read = async {
        while let Ok(parcel) = channel::receive(&mut reader).await {
            _ = inputs.send(Input::Received(worker, parcel));
        }
    };
    let write = async {
        let mut parcels = Vec::new();
        loop {
            match timeout(BEAT_PERIOD, outbox.recv_many(&mut parcels, PARCELS_PER_WRITE)).await {
                Ok(0) => return io::Result::Ok(()),
                Ok(_) => channel::send(&mut writer, parcels.drain(..)).await?,
                Err(_) => channel::send_beat(&mut writer).await?,
            }
        }
    };
    tokio::select! {
        () = read => {}
        _ = write => {}
    }
    _ = inputs.send(Input::Disconnected(worker));
}

/// The address from which this machine would send to `address`. Nothing is sent.
async fn own_address_towards(address: &str) -> io::Result<IpAddr> {
    let found = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let target = found.ok_or(io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if target.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).await?;
    socket.connect(target).await?;
    Ok(socket.local_addr()?.ip())
}

fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

fn is_loopback(address: &str) -> bool {
    let literal = address.parse::<SocketAddr>();
    host_of(address) == "localhost" || literal.is_ok_and(|address| address.ip().is_loopback())
}

fn with_default_port(address: &str, port: u16) -> String {
    if let Ok(ip) = address.trim_matches(['[', ']']).parse::<IpAddr>() {
        return SocketAddr::new(ip, port).to_string();
    }
    if address.contains(':') { address.to_owned() } else { format!("{address}:{port}") }
}

#[cfg(test)]
mod tests {
    use rota_protocol::tls;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_a_peer_that_knows_the_secret_is_taken_for_a_worker() {
        let listener = Listener::open(&Addresses::default(), &[], true).await.unwrap();
        assert!(listener.socket.local_addr().unwrap().ip().is_loopback());
        let Invitation { addresses, fingerprint, greeting, .. } = listener.invitation.clone();
        let (sender, mut arrivals) = mpsc::unbounded_channel();
        tokio::spawn(listener.accept(sender));

        let mut stranger = tls::connect(&addresses[0], fingerprint).await.unwrap();
        stranger.writer.send(&Greeting { worker: 1, secret: Secret::random() }).await.unwrap();
        assert!(stranger.reader.receive::<u8>().await.is_err());

        let mut worker = tls::connect(&addresses[0], fingerprint).await.unwrap();
        worker.writer.send(&Greeting { worker: 2, ..greeting }).await.unwrap();
        assert_eq!(arrivals.recv().await.unwrap().0, 2);
    }

    #[tokio::test]
    async fn a_worker_takes_no_other_executor_for_its_own() {
        let own = Listener::open(&Addresses::default(), &[], true).await.unwrap();
        let other = Listener::open(&Addresses::default(), &[], true).await.unwrap();
        let address = other.invitation.addresses[0].clone();
        tokio::spawn(other.accept(mpsc::unbounded_channel().0));
        assert!(tls::connect(&address, own.invitation.fingerprint).await.is_err());
    }

    #[test]
    fn an_advertised_host_gets_the_port_that_is_bound() {
        for (given, expected) in [
            ("login", "login:7"),
            ("login:9", "login:9"),
            ("::1", "[::1]:7"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(with_default_port(given, 7), expected);
        }
    }
}
