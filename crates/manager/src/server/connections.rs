//! The limit on one user's connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rota_model::Name;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Failure, failure};

/// How many connections each user has open.
#[derive(Default)]
pub(crate) struct ConnectionCounts(Mutex<HashMap<Name, Arc<()>>>);

/// Counts as one of its user's connections for as long as it lives.
pub(super) struct Counted(#[expect(dead_code, reason = "its clones are the count")] Arc<()>);

impl ConnectionCounts {
    /// Counts one more, unless the caller is a user who has `most` already.
    pub(super) fn add(&self, caller: &Caller, most: usize) -> Result<Counted, Failure> {
        let mut counts = self.0.lock().expect("nothing panics while it holds the counts");
        let count = counts.entry(caller.user.clone()).or_default();
        let open = Arc::strong_count(count) - 1;
        if caller.role == Role::User && open >= most {
            return Err(failure!(
                Refused,
                "{} has {most} connections open; close some, or raise connections_per_user",
                caller.user
            ));
        }
        Ok(Counted(count.clone()))
    }
}
