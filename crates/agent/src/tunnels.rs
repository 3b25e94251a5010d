//! `rota forward`: connections to this node's own ports, which a client reads and writes by asking.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rota_model::JobId;
use rota_protocol::agent::TunnelStep;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

const READ_BYTES: usize = 256 << 10;
const READ_TIME: Duration = Duration::from_secs(10);
/// One that is not even read from for this long has lost its client.
const IDLE_TIME: Duration = Duration::from_secs(60);
const PER_JOB: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Tunnels(Arc<Mutex<Open>>);

/// Each with when it was last used.
type Open = HashMap<(JobId, Uuid), (Arc<Tunnel>, Instant)>;

struct Tunnel {
    reader: Mutex<OwnedReadHalf>,
    writer: Mutex<OwnedWriteHalf>,
}

impl Tunnels {
    /// Only a read gives bytes: none if nothing came in time, and empty ones at the end.
    pub(crate) async fn take(
        &self,
        name: (JobId, Uuid),
        step: TunnelStep,
    ) -> io::Result<Option<Bytes>> {
        let open = async || {
            let mut all = self.0.lock().await;
            let (tunnel, used) = all.get_mut(&name).ok_or(io::ErrorKind::NotConnected)?;
            *used = Instant::now();
            io::Result::Ok(tunnel.clone())
        };
        match step {
            TunnelStep::Open(port) => self.open(name, port).await?,
            TunnelStep::Read => {
                let (tunnel, mut buffer) = (open().await?, BytesMut::with_capacity(READ_BYTES));
                let read =
                    timeout(READ_TIME, tunnel.reader.lock().await.read_buf(&mut buffer)).await;
                return Ok(read.ok().transpose()?.map(|_| buffer.freeze()));
            }
            TunnelStep::Write(data) if data.is_empty() => {
                open().await?.writer.lock().await.shutdown().await?
            }
            TunnelStep::Write(data) => {
                timeout(IDLE_TIME, open().await?.writer.lock().await.write_all(&data)).await??
            }
            TunnelStep::Close => _ = self.0.lock().await.remove(&name),
        }
        Ok(None)
    }

    async fn open(&self, name: (JobId, Uuid), port: u16) -> io::Result<()> {
        let loopback: [std::net::SocketAddr; 2] =
            [([0, 0, 0, 0, 0, 0, 0, 1], port).into(), ([127, 0, 0, 1], port).into()];
        let stream = TcpStream::connect(&loopback[..]).await?;
        stream.set_nodelay(true)?;
        let ((reader, writer), mut all) = (stream.into_split(), self.0.lock().await);
        if all.keys().filter(|(job, _)| *job == name.0).count() >= PER_JOB {
            return Err(io::Error::other(format!(
                "the job has {PER_JOB} connections open already"
            )));
        }
        all.insert(
            name,
            (Arc::new(Tunnel { reader: reader.into(), writer: writer.into() }), Instant::now()),
        );
        Ok(())
    }

    pub(crate) async fn close_idle(&self) {
        self.0.lock().await.retain(|_, (_, used)| used.elapsed() < IDLE_TIME);
    }
}
