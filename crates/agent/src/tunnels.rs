//! `rota forward`: connections to this node's own ports, which a client reads and writes by queries.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rota_model::JobId;
use rota_protocol::agent::TunnelStep;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

const READ_BYTES: usize = 256 << 10;
const READ_TIME: Duration = Duration::from_secs(10);
/// A tunnel that is not even read from for this long has lost its client.
const IDLE_TIME: Duration = Duration::from_secs(60);
const MOST_PER_JOB: usize = 256;

/// The job that a tunnel leads to, and the id that its client chose.
type TunnelName = (JobId, Uuid);

/// The node's open tunnels.
#[derive(Clone, Default)]
pub(crate) struct Tunnels(Arc<Mutex<HashMap<TunnelName, Entry>>>);

struct Entry {
    tunnel: Arc<Tunnel>,
    last_used: Instant,
}

struct Tunnel {
    reader: tokio::sync::Mutex<OwnedReadHalf>,
    writer: tokio::sync::Mutex<OwnedWriteHalf>,
}

impl Tunnels {
    /// Only a read gives bytes: none if nothing came in time, and empty ones at the end.
    pub(crate) async fn take(
        &self,
        name: TunnelName,
        step: TunnelStep,
    ) -> io::Result<Option<Bytes>> {
        match step {
            TunnelStep::Read => return self.find(name)?.read().await,
            TunnelStep::Open(port) => self.open(name, port).await?,
            TunnelStep::Write(data) => self.find(name)?.write(&data).await?,
            TunnelStep::Close => {
                self.entries().remove(&name);
            }
        }
        Ok(None)
    }

    pub(crate) fn close_idle(&self) {
        self.entries().retain(|_, entry| entry.last_used.elapsed() < IDLE_TIME);
    }

    async fn open(&self, name: TunnelName, port: u16) -> io::Result<()> {
        let loopback: [SocketAddr; 2] =
            [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
        let stream = TcpStream::connect(&loopback[..]).await?;
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();

        let (job, _) = name;
        let mut entries = self.entries();
        if entries.keys().filter(|(other, _)| *other == job).count() >= MOST_PER_JOB {
            let message = format!("the job has {MOST_PER_JOB} connections open already");
            return Err(io::Error::other(message));
        }
        let tunnel = Arc::new(Tunnel { reader: reader.into(), writer: writer.into() });
        entries.insert(name, Entry { tunnel, last_used: Instant::now() });
        Ok(())
    }

    fn find(&self, name: TunnelName) -> io::Result<Arc<Tunnel>> {
        let mut entries = self.entries();
        let entry = entries.get_mut(&name).ok_or(io::ErrorKind::NotConnected)?;
        entry.last_used = Instant::now();
        Ok(entry.tunnel.clone())
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<TunnelName, Entry>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Tunnel {
    async fn read(&self) -> io::Result<Option<Bytes>> {
        let mut buffer = BytesMut::with_capacity(READ_BYTES);
        let mut reader = self.reader.lock().await;
        let Ok(read) = timeout(READ_TIME, reader.read_buf(&mut buffer)).await else {
            return Ok(None);
        };
        read.map(|_| Some(buffer.freeze()))
    }

    /// No bytes say that no more will come.
    async fn write(&self, data: &[u8]) -> io::Result<()> {
        let mut writer = self.writer.lock().await;
        if data.is_empty() {
            return writer.shutdown().await;
        }
        timeout(IDLE_TIME, writer.write_all(data)).await?
    }
}
