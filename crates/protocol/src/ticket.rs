//! Secrets, and the one-line tickets that carry them.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rota_model::{Invalid, invalid};
use serde::{Deserialize, Serialize};

use crate::tls::Fingerprint;

const PREFIX: &str = "rota1_";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret([u8; 16]);

impl Secret {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().into_bytes())
    }

    /// All that the manager stores.
    pub fn digest(&self) -> blake3::Hash {
        blake3::hash(&self.0)
    }

    pub fn reveal(&self) -> String {
        BASE64.encode(self.0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        BASE64.decode(text).ok()?.try_into().ok().map(Self)
    }
}

impl From<blake3::Hash> for Secret {
    fn from(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Where a manager is, how to know it, and a secret to trade for a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub addresses: Vec<String>,
    pub fingerprint: Fingerprint,
    pub secret: Secret,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = bincode::serde::encode_to_vec(self, bincode::config::standard());
        write!(f, "{PREFIX}{}", BASE64.encode(bytes.map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Ticket {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let config = bincode::config::standard().with_limit::<65536>();
        let bytes = text.trim().strip_prefix(PREFIX).and_then(|rest| BASE64.decode(rest).ok());
        let ticket = bytes.and_then(|bytes| bincode::serde::decode_from_slice(&bytes, config).ok());
        ticket.map(|(ticket, _)| ticket).ok_or_else(|| {
            invalid!("this is not a whole ticket; paste the line that `rota invite` printed")
        })
    }
}

/// What a client or an agent keeps. It makes up the credential itself, so that it can offer the
/// same ticket again if the reply is lost.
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
