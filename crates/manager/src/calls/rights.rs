//! Checks and limits that several calls share.

use std::time::Duration;

use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

/// The longest that a call waits for something to happen. A client that wants more calls again.
pub(super) const LONGEST_POLL: Duration = Duration::from_secs(60);

pub(super) fn admins_only(caller: &Caller) -> Result<(), Failure> {
    if !caller.is_admin() {
        return Err(failure!(
            Forbidden,
            "only an admin may do this, and {} is not one",
            caller.user
        ));
    }
    Ok(())
}
