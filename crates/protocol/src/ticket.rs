//! The one-line tickets with which clients and agents join a cluster.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rota_model::{Invalid, invalid};
use serde::{Deserialize, Serialize};

use crate::Secret;

const PREFIX: &str = "rota1_";
/// The most that decoding a ticket may allocate.
const DECODED_BYTES: usize = 64 * 1024;

/// The hash of a manager's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub(crate) [u8; 32]);

/// An invitation to a cluster: where its managers are, the certificate that they must show, and a
/// secret to trade for a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub addresses: Vec<String>,
    pub fingerprint: Fingerprint,
    pub secret: Secret,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = bincode::serde::encode_to_vec(self, bincode::config::standard());
        let bytes = bytes.map_err(|_| fmt::Error)?;
        write!(f, "{PREFIX}{}", BASE64.encode(bytes))
    }
}

impl FromStr for Ticket {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decode(text.trim()).ok_or_else(|| {
            invalid!("this is not a whole ticket; paste the line that `rota invite` printed")
        })
    }
}

fn decode(text: &str) -> Option<Ticket> {
    let bytes = BASE64.decode(text.strip_prefix(PREFIX)?).ok()?;
    let config = bincode::config::standard().with_limit::<DECODED_BYTES>();
    let (ticket, _) = bincode::serde::decode_from_slice(&bytes, config).ok()?;
    Some(ticket)
}

/// What a client or an agent keeps in order to connect: its ticket and its credential.
///
/// It makes up the credential itself, so that it can offer the same ticket again if the reply is
/// lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub ticket: Ticket,
    pub credential: Secret,
}

impl From<Ticket> for Login {
    fn from(ticket: Ticket) -> Self {
        Self { ticket, credential: Secret::random() }
    }
}
