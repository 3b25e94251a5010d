//! Length-prefixed bincode frames over any byte stream.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use rota_model::limits::FRAME_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

/// A peer that has not said who it is gets no more than this.
const GREETING_BYTES: usize = 4096;
const READ_BYTES: usize = 4096;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub struct Wire {
    pub reader: Reader,
    pub writer: Writer,
}

impl Wire {
    pub fn new(stream: impl Stream) -> Self {
        let (read, write) = tokio::io::split(Box::new(stream) as Box<dyn Stream>);
        Self {
            reader: Reader { stream: read, buffer: BytesMut::new() },
            writer: Writer { stream: write, buffer: BytesMut::new() },
        }
    }
}

impl Wire {
    /// Passes whatever arrives on either to the other, until one of them ends.
    pub async fn splice(self, other: Self) -> io::Result<()> {
        let pour = async |from: Reader, mut to: Writer| {
            let mut all = AsyncReadExt::chain(&from.buffer[..], from.stream);
            tokio::io::copy(&mut all, &mut to.stream).await.map(drop)
        };
        tokio::select! {
            ended = pour(self.reader, other.writer) => ended,
            ended = pour(other.reader, self.writer) => ended,
        }
    }
}

pub struct Reader {
    stream: ReadHalf<Box<dyn Stream>>,
    buffer: BytesMut,
}

impl Reader {
    /// The end of the stream is an error. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_within(FRAME_BYTES).await
    }

    /// How much of the next message has arrived.
    pub fn bytes_in_hand(&self) -> usize {
        self.buffer.len()
    }

    pub(crate) async fn receive_greeting<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_within(GREETING_BYTES).await
    }

    async fn receive_within<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<T> {
        loop {
            let length =
                self.buffer.first_chunk().map(|&prefix| u32::from_be_bytes(prefix) as usize);
            match length {
                Some(length) if length > limit => return Err(too_large(length, limit)),
                Some(length) if self.buffer.len() >= 4 + length => {
                    let message = decode(&self.buffer[4..4 + length]);
                    self.buffer.advance(4 + length);
                    if self.buffer.is_empty() && length > 16 * READ_BYTES {
                        self.buffer = BytesMut::new();
                    }
                    return message;
                }
                // The buffer grows with what has arrived, not with what was announced.
                _ => self.buffer.reserve(READ_BYTES.max(self.buffer.len() / 2)),
            }
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed"));
            }
        }
    }
}

fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<{ 4 * FRAME_BYTES }>();
    match bincode::serde::decode_from_slice(frame, config) {
        Ok((message, _)) => Ok(message),
        Err(error) => Err(io::Error::new(io::ErrorKind::InvalidData, error.to_string())),
    }
}

fn too_large(length: usize, limit: usize) -> io::Error {
    let message = format!("a message of {length} bytes is past the limit of {limit}");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

pub struct Writer {
    stream: WriteHalf<Box<dyn Stream>>,
    buffer: BytesMut,
}

impl Writer {
    pub async fn send<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        self.queue(message)?;
        self.flush().await
    }

    /// Holds the message back until [`Self::flush`], so that many share one write.
    pub fn queue<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.put_u32(0);
        let config = bincode::config::standard();
        let length = bincode::serde::encode_into_std_write(
            message,
            &mut (&mut self.buffer).writer(),
            config,
        )
        .map_err(io::Error::other)?;
        if length > FRAME_BYTES {
            self.buffer.truncate(start);
            return Err(too_large(length, FRAME_BYTES));
        }
        self.buffer[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }

    /// Safe to cancel: the next call carries on.
    pub async fn flush(&mut self) -> io::Result<()> {
        let large = self.buffer.len() > 16 * READ_BYTES;
        self.stream.write_all_buf(&mut self.buffer).await?;
        if large {
            self.buffer = BytesMut::new();
        }
        self.stream.flush().await
    }

    /// Sends what arrives on `outbox` until that closes.
    pub async fn drain<T: Serialize>(
        &mut self,
        outbox: &mut tokio::sync::mpsc::UnboundedReceiver<T>,
    ) -> io::Result<()> {
        let mut batch = Vec::new();
        while outbox.recv_many(&mut batch, 256).await > 0 {
            batch.drain(..).try_for_each(|message| self.queue(&message))?;
            self.flush().await?;
        }
        Ok(())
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
