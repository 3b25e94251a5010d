//! The limit on one user's connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rota_model::Name;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Failure, failure};

use crate::Cluster;

/// Each connection holds a clone of its user's seat, so the clones count the connections.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<Name, Arc<()>>>);

impl Seats {
    pub(crate) fn take(&self, cluster: &Cluster, caller: &Caller) -> Result<Arc<()>, Failure> {
        let mut seats = self.0.lock().expect("nothing panics while it holds the seats");
        let (seat, most) =
            (seats.entry(caller.user.clone()).or_default(), cluster.config().connections_per_user);
        if caller.role == Role::User && Arc::strong_count(seat) > most {
            return Err(failure!(
                Refused,
                "{} has {most} connections open; close some, or raise connections_per_user",
                caller.user
            ));
        }
        Ok(seat.clone())
    }
}
