//! The limit on how many jobs one user has waiting in a pool.

use std::collections::BTreeMap;

use actix::Recipient;
use rota_model::Name;
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use crate::messages::{Queue, ToDirectory};
use crate::request::request;
use crate::settings::Settings;

/// Holds new jobs to `max_waiting_per_user`.
#[derive(Clone)]
pub(crate) struct QueueLimit {
    pub(crate) settings: Settings,
    pub(crate) directory: Recipient<ToDirectory>,
}

/// Places in a user's queues, for jobs on their way to the store. It is to be dropped once those
/// have been published, or refused.
#[must_use]
pub(crate) struct Places {
    directory: Recipient<ToDirectory>,
    taken: Vec<(Queue, u64)>,
}

impl QueueLimit {
    /// Takes a place for a job in each of `pools`, which may repeat.
    pub(crate) async fn take_places(
        &self,
        caller: &Caller,
        pools: impl IntoIterator<Item = &Name>,
    ) -> Result<Places, Failure> {
        let mut jobs_by_pool = BTreeMap::<&Name, u64>::new();
        for pool in pools {
            *jobs_by_pool.entry(pool).or_default() += 1;
        }
        let config = self.settings.config();
        let user = &caller.user;
        let mut places = Places { directory: self.directory.clone(), taken: Vec::new() };
        for (pool, jobs) in jobs_by_pool {
            let Some(most) = config.max_waiting(pool, caller.is_admin()) else { continue };
            let queue = Queue { user: user.clone(), pool: pool.clone() };
            places.taken.push((queue.clone(), jobs));
            let take = |reply| ToDirectory::TakePlaces(queue, jobs, reply);
            if request(&self.directory, take).await? > most {
                return Err(failure!(
                    Refused,
                    "{user} may have {most} jobs waiting in pool {pool}; let some start, make them \
                     one --array, or have max_waiting_per_user raised"
                ));
            }
        }
        Ok(places)
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        for (queue, jobs) in self.taken.drain(..) {
            self.directory.do_send(ToDirectory::GiveBackPlaces(queue, jobs));
        }
    }
}
