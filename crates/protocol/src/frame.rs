//! Length-prefixed bincode frames over any byte stream.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, BytesMut};
use rota_model::limits::FRAME_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A frame begins with its length, as a big-endian `u32`.
const PREFIX_BYTES: usize = size_of::<u32>();
/// The longest frame from a peer that has not said who it is.
const GREETING_BYTES: usize = 4096;
/// The most that decoding one frame may allocate.
const DECODED_BYTES: usize = 4 * FRAME_BYTES;
/// The least room that a read is given.
const READ_BYTES: usize = 4096;
/// A buffer that has held more than this is freed once it is empty, so idle connections are small.
const KEPT_BUFFER_BYTES: usize = 64 * 1024;
/// The most messages that share one write.
const MESSAGES_PER_WRITE: usize = 256;

/// A byte stream that can carry frames: a Unix socket, TLS, or a pipe in memory.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// A connection that carries messages both ways. Its halves may be used apart.
pub struct Wire {
    pub reader: Reader,
    pub writer: Writer,
}

impl Wire {
    pub fn new(stream: impl Stream) -> Self {
        let (read, write) = tokio::io::split(Box::new(stream) as Box<dyn Stream>);
        Self {
            reader: Reader { stream: read, buffer: BytesMut::new(), allowance: None, permit: None },
            writer: Writer { stream: write, buffer: BytesMut::new() },
        }
    }

    /// Passes whatever arrives on either to the other, until one of them ends.
    pub async fn splice(self, other: Self) -> io::Result<()> {
        tokio::select! {
            ended = forward(self.reader, other.writer) => ended,
            ended = forward(other.reader, self.writer) => ended,
        }
    }
}

/// Copies bytes until `from` ends, starting with those that it has already buffered.
async fn forward(from: Reader, mut to: Writer) -> io::Result<()> {
    let mut bytes = AsyncReadExt::chain(&from.buffer[..], from.stream);
    tokio::io::copy(&mut bytes, &mut to.stream).await?;
    Ok(())
}

/// The receiving half of a [`Wire`].
pub struct Reader {
    stream: ReadHalf<Box<dyn Stream>>,
    buffer: BytesMut,
    allowance: Option<Arc<Semaphore>>,
    /// For the frame that is arriving.
    permit: Option<OwnedSemaphorePermit>,
}

impl Reader {
    /// From now on, a frame is read only once the allowance has a permit for each KiB of it. An
    /// allowance that is shared bounds the memory of many connections together.
    pub fn set_allowance(&mut self, allowance: Arc<Semaphore>) {
        self.allowance = Some(allowance);
    }

    /// Like [`Self::receive`], but the message counts against the allowance until the permit is dropped.
    pub async fn receive_with_permit<T: DeserializeOwned>(
        &mut self,
    ) -> io::Result<(T, Option<OwnedSemaphorePermit>)> {
        let message = self.receive_within(FRAME_BYTES).await?;
        Ok((message, self.permit.take()))
    }

    /// Waits for the next message. The end of the stream is an error. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(self.receive_with_permit().await?.0)
    }

    /// How much of the next message has arrived.
    pub fn bytes_in_hand(&self) -> usize {
        self.buffer.len()
    }

    /// Like [`Self::receive`], for the first message of a connection, which may only be small.
    pub async fn receive_greeting<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_within(GREETING_BYTES).await
    }

    async fn receive_within<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<T> {
        loop {
            if let Some(length) = self.announced_length() {
                if length > limit {
                    return Err(too_large(length, limit));
                }
                if let Some(allowance) = self.allowance.as_ref().filter(|_| self.permit.is_none()) {
                    let permit = allowance.clone().acquire_many_owned(length.div_ceil(1024) as u32);
                    self.permit = Some(permit.await.map_err(io::Error::other)?);
                }
                if self.buffer.len() >= PREFIX_BYTES + length {
                    return self.take_message(length);
                }
            }
            // The buffer grows with what has arrived, not with what was announced.
            self.buffer.reserve(READ_BYTES.max(self.buffer.len() / 2));
            let arrived = self.stream.read_buf(&mut self.buffer).await?;
            if arrived == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed"));
            }
        }
    }

    /// The length of the next frame, once its prefix has arrived.
    fn announced_length(&self) -> Option<usize> {
        let prefix = self.buffer.first_chunk()?;
        Some(u32::from_be_bytes(*prefix) as usize)
    }

    /// Decodes and removes the first frame, all of which has arrived.
    fn take_message<T: DeserializeOwned>(&mut self, length: usize) -> io::Result<T> {
        let message = decode(&self.buffer[PREFIX_BYTES..][..length]);
        self.buffer.advance(PREFIX_BYTES + length);
        if self.buffer.is_empty() && length > KEPT_BUFFER_BYTES {
            self.buffer = BytesMut::new();
        }
        message
    }
}

fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<DECODED_BYTES>();
    match bincode::serde::decode_from_slice(frame, config) {
        Ok((message, _)) => Ok(message),
        Err(error) => Err(io::Error::new(io::ErrorKind::InvalidData, error.to_string())),
    }
}

fn too_large(length: usize, limit: usize) -> io::Error {
    let message = format!("a message of {length} bytes is past the limit of {limit}");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// The sending half of a [`Wire`].
pub struct Writer {
    stream: WriteHalf<Box<dyn Stream>>,
    buffer: BytesMut,
}

impl Writer {
    /// Writes a message now, after any that are queued.
    pub async fn send<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        self.queue(message)?;
        self.flush().await
    }

    /// Holds the message back until [`Self::flush`], so that many share one write.
    pub fn queue<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        let start = self.buffer.len();
        // The prefix is filled in below, once the length is known.
        self.buffer.put_u32(0);
        let config = bincode::config::standard();
        let mut body = (&mut self.buffer).writer();
        let length = bincode::serde::encode_into_std_write(message, &mut body, config)
            .map_err(io::Error::other)?;
        if length > FRAME_BYTES {
            self.buffer.truncate(start);
            return Err(too_large(length, FRAME_BYTES));
        }
        self.buffer[start..][..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }

    /// Writes all that is queued. Safe to cancel: the next call carries on.
    pub async fn flush(&mut self) -> io::Result<()> {
        let is_large = self.buffer.len() > KEPT_BUFFER_BYTES;
        self.stream.write_all_buf(&mut self.buffer).await?;
        if is_large {
            self.buffer = BytesMut::new();
        }
        self.stream.flush().await
    }

    /// Sends what arrives on `outbox` until that closes.
    pub async fn drain<T: Serialize>(
        &mut self,
        outbox: &mut UnboundedReceiver<T>,
    ) -> io::Result<()> {
        let mut batch = Vec::new();
        loop {
            outbox.recv_many(&mut batch, MESSAGES_PER_WRITE).await;
            if batch.is_empty() {
                return Ok(());
            }
            for message in batch.drain(..) {
                self.queue(&message)?;
            }
            self.flush().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::FromAgent;
    use crate::handshake::Hello;
    use crate::session::FromFramework;

    #[test]
    fn random_frames_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let byte = |_| if rng.bool() { rng.u8(..6) } else { rng.u8(..) };
            let frame: Vec<_> = (0..24).map(byte).collect();
            accepted += usize::from(decode::<Hello>(&frame).is_ok());
            accepted += usize::from(decode::<FromFramework>(&frame).is_ok());
            if let Ok(FromAgent::Report(report)) = decode(&frame) {
                accepted += usize::from(report.read().is_ok());
            }
        }
        assert!(accepted > 0, "the frames never got past the first byte");
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_before_it_arrives() {
        let (mut near, far) = tokio::io::duplex(64);
        near.write_all(&[0xff; 4]).await.unwrap();
        let error = Wire::new(far).reader.receive::<Hello>().await.err().unwrap();
        assert!(error.to_string().contains("past the limit"));
    }
}
