//! The limit on one user's connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use rota_model::Name;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Failure, failure};

/// How many connections each user or node has open. A name goes with its last connection, since
/// transient nodes never use one twice.
#[derive(Clone, Default)]
pub(crate) struct ConnectionCounts(Arc<Mutex<HashMap<Name, usize>>>);

/// Counts as one of its user's connections for as long as it lives.
pub(super) struct Counted {
    counts: ConnectionCounts,
    user: Name,
}

impl ConnectionCounts {
    /// Counts one more, unless the caller is a user who has `most` already.
    pub(super) fn add(&self, caller: &Caller, most: usize) -> Result<Counted, Failure> {
        let mut counts = self.lock();
        let open = counts.get(&caller.user).copied().unwrap_or(0);
        if caller.role == Role::User && open >= most {
            return Err(failure!(
                Refused,
                "{} has {most} connections open; close some, or raise connections_per_user",
                caller.user
            ));
        }
        counts.insert(caller.user.clone(), open + 1);
        Ok(Counted { counts: self.clone(), user: caller.user.clone() })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Name, usize>> {
        self.0.lock().expect("nothing panics while it holds the counts")
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        let open = counts.get_mut(&self.user).expect("this connection is counted");
        *open -= 1;
        if *open == 0 {
            counts.remove(&self.user);
        }
    }
}

#[cfg(test)]
mod tests {
    use rota_protocol::handshake::Basis;

    use super::*;

    #[test]
    fn a_name_is_kept_only_while_it_has_a_connection() {
        let counts = ConnectionCounts::default();
        let ann = Caller { user: "ann".into(), role: Role::User, basis: Basis::default() };
        let first = counts.add(&ann, 2).unwrap();
        let second = counts.add(&ann, 2).unwrap();
        assert!(counts.add(&ann, 2).is_err());
        drop(first);
        let third = counts.add(&ann, 2).unwrap();
        drop((second, third));
        assert!(counts.lock().is_empty());
    }
}
