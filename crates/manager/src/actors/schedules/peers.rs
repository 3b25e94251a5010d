//! What all schedules share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use actix::Recipient;
use rota_model::limits::{SCHEDULED_JOBS_AT_ONCE, SCHEDULED_JOBS_PER_MINUTE};
use rota_model::{Allowance, Name};
use rota_protocol::{Failure, failure};

use crate::clock::Clock;
use crate::messages::{ToAccess, ToDirectory, ToNotifier};
use crate::store::Storage;
use crate::submission::Submitter;

pub(super) const MINUTE: Duration = Duration::from_secs(60);

/// What schedules use of the rest of the manager, and how much each user's may still submit.
pub(crate) struct SchedulePeers {
    pub(crate) access: Recipient<ToAccess>,
    pub(crate) clock: Clock,
    pub(crate) storage: Storage,
    pub(crate) submitter: Submitter,
    pub(crate) directory: Recipient<ToDirectory>,
    pub(crate) notifier: Recipient<ToNotifier>,
    pub(crate) allowances: RefCell<HashMap<Name, Allowance>>,
}

impl SchedulePeers {
    /// Counts a run of so many jobs against its user, or refuses it.
    pub(super) fn take_allowance(&self, user: &Name, jobs: usize) -> Result<(), Failure> {
        let whole = Allowance::new(SCHEDULED_JOBS_AT_ONCE, SCHEDULED_JOBS_PER_MINUTE, MINUTE);
        let mut allowances = self.allowances.borrow_mut();
        if allowances.entry(user.clone()).or_insert(whole).take(self.clock.now(), jobs as u32) {
            return Ok(());
        }
        Err(failure!(
            Refused,
            "{user}'s schedules may submit {SCHEDULED_JOBS_AT_ONCE} jobs at once, and then \
             {SCHEDULED_JOBS_PER_MINUTE} a minute; run them less often, or use arrays"
        ))
    }
}
