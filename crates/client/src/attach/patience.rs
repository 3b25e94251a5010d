//! The client that input and output go through.

use std::time::Duration;

use crate::{Client, Error};

/// How long a command that is under way waits for the manager to come back.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// A client for a command that is already under way, and should outlast a restart of the manager.
pub fn patient_client() -> Result<Client, Error> {
    let mut client = Client::from_env()?;
    client.set_patience(PATIENCE);
    Ok(client)
}
