//! Parcels of any size over a connection, with heartbeats.
//!
//! Neither end's heartbeats wait for the interpreter, so a long call does not look like silence.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rota_protocol::{Reader, Writer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::messages::Parcel;

/// An end that has had nothing to send for this long sends a heartbeat.
pub(crate) const BEAT_PERIOD: Duration = Duration::from_secs(5);
/// An end that hears nothing for this long gives the other up.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// A payload is cut into parts of this size, so that no buffer has to hold a copy of all of it.
const PART_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
enum Frame<M> {
    /// A part of the next message's payload.
    Part(Bytes),
    /// A message, and the rest of its payload.
    Message(M, Bytes),
    Beat,
}

/// Sends parcels in as few writes as their size allows.
pub(crate) async fn send<M: Serialize>(
    writer: &mut Writer,
    parcels: impl IntoIterator<Item = Parcel<M>>,
) -> io::Result<()> {
    for Parcel { message, mut payload } in parcels {
        while payload.len() > PART_BYTES {
            writer.send(&Frame::<M>::Part(payload.split_to(PART_BYTES))).await?;
        }
        writer.queue(&Frame::Message(message, payload))?;
    }
    writer.flush().await
}

pub(crate) async fn send_beat(writer: &mut Writer) -> io::Result<()> {
    writer.send(&Frame::<()>::Beat).await
}

/// Waits for the next parcel. The end of the stream is an error, and so is a long silence.
pub(crate) async fn receive<M: DeserializeOwned>(reader: &mut Reader) -> io::Result<Parcel<M>> {
    let mut parts = BytesMut::new();
    loop {
        match timeout(LONGEST_SILENCE, reader.receive()).await?? {
            Frame::Beat => {}
            Frame::Part(part) => parts.extend_from_slice(&part),
            Frame::Message(message, payload) if parts.is_empty() => {
                return Ok(Parcel { message, payload });
            }
            Frame::Message(message, rest) => {
                parts.extend_from_slice(&rest);
                return Ok(Parcel { message, payload: parts.freeze() });
            }
        }
    }
}
