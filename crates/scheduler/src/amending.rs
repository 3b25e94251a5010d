//! Changing a session that is open: its place in the order, its pool, and its grants' time limit.

use std::time::Duration;

use rota_model::{Invalid, JobId, Moment, Name, invalid};

use crate::keys::{DemandKey, GrantKey, SessionKey};
use crate::scheduler::Scheduler;
use crate::state::demand::DemandClass;
use crate::state::holds::HOLDERS;
use crate::state::session::SessionSpec;

/// A new time limit for all of a batch job's grants, each counted from when it was made.
#[derive(Clone, Copy, Debug)]
pub struct Retiming {
    pub time_limit: Duration,
    /// It may delay a job that a place is held for. It may never delay a reservation.
    pub overrides_holds: bool,
    /// Only say whether it would be refused.
    pub dry_run: bool,
}

impl Scheduler {
    /// Gives a session the priority, `max_running` and pool of `spec`. To change its pool, it must
    /// run nothing: its grants are freed, and it must ask again for what it wants.
    pub fn amend_session(&mut self, now: Moment, key: SessionKey, spec: SessionSpec) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.spec.priority = spec.priority;
        session.spec.max_running = spec.max_running;
        if session.spec.pool == spec.pool {
            return self.mark_session_stale(key);
        }
        self.retain(now, key, |_| false);
        for demand in std::mem::take(&mut self.sessions[key].demands) {
            self.remove_demand(demand);
        }
        let account = self.pools.account_id(&spec.pool, &spec.user, now);
        self.pools.note_arrival(account, now);
        let session = &mut self.sessions[key];
        session.demand_index = None;
        session.account = account;
        session.spec.pool = spec.pool;
        session.waiting_since = now;
    }

    /// A node that lacks this label, and on which the session has a grant.
    pub fn node_without_label(&self, key: SessionKey, label: &str) -> Option<&Name> {
        let mut nodes =
            self.grants_of(key).into_iter().map(|grant| self.nodes.spec(self.ledger[grant].node));
        nodes.find(|node| !node.labels.contains_key(label)).map(|node| &node.name)
    }

    /// Changes the time limit of all that the session has and waits for, unless that would break a
    /// promise: to a reservation, or to a waiting job that it was let in ahead of.
    pub fn retime(&mut self, now: Moment, key: SessionKey, new: Retiming) -> Result<(), Invalid> {
        let Some(session) = self.sessions.get(key) else { return Ok(()) };
        let old_limits: Vec<(DemandKey, Option<Duration>)> =
            session.demands.iter().map(|&key| (key, self.demands[key].class.time_limit)).collect();
        let new_limits: Vec<_> =
            old_limits.iter().map(|&(demand, _)| (demand, Some(new.time_limit))).collect();
        let grants = self.grants_of(key);
        let holders =
            if new.overrides_holds { Vec::new() } else { self.overtaken_by(key, &grants) };
        let starts: Vec<_> = holders.iter().map(|&holder| self.held_start(now, holder)).collect();
        let old_pins = self.pinned_until(&grants);

        self.set_time_limits(key, &new_limits, &grants);
        let is_delayed =
            |&(&holder, &start): &(&DemandKey, &Moment)| self.held_start(now, holder) > start;
        let delayed = holders.iter().zip(&starts).find(is_delayed);
        let outcome = match delayed {
            Some((&holder, _)) => Err(delays_holder(self.job(&self.demands[holder]))),
            None => {
                self.check_nodes_last(&grants).and_then(|()| self.check_longer_pins(now, &old_pins))
            }
        };
        if outcome.is_err() || new.dry_run {
            self.set_time_limits(key, &old_limits, &grants);
        }
        outcome
    }

    /// The session's grants. They are sorted, since decisions must not depend on a hash map's
    /// order.
    fn grants_of(&self, key: SessionKey) -> Vec<GrantKey> {
        let Some(session) = self.sessions.get(key) else { return Vec::new() };
        let mut grants: Vec<GrantKey> = session.grants().collect();
        grants.sort_unstable();
        grants
    }

    /// The demands that have a place held, and whose turn came before that of one of these grants.
    fn overtaken_by(&self, key: SessionKey, grants: &[GrantKey]) -> Vec<DemandKey> {
        let submitted = self.sessions[key].spec.since;
        let latest_grant = grants.iter().map(|&grant| self.ledger[grant].since).max();
        let mut overtaken = Vec::new();
        for (holder, demand) in &self.demands {
            if demand.session == key || demand.counted == 0 || !demand.has_held {
                continue;
            }
            let is_older = self.session(demand).waiting_since < submitted;
            let was_firm =
                self.firm_holds.since(holder).is_some_and(|since| Some(since) <= latest_grant);
            if was_firm || (is_older && overtaken.len() < HOLDERS) {
                overtaken.push(holder);
            }
        }
        overtaken
    }

    /// Refuses grants whose nodes will leave the cluster before their time limits run out.
    fn check_nodes_last(&self, grants: &[GrantKey]) -> Result<(), Invalid> {
        for &grant in grants {
            let entry = &self.ledger[grant];
            if !self.outlasts(entry.node, self.demand_of(grant), entry.since) {
                let node = self.node_name(entry.node);
                return Err(invalid!("node {node} leaves the cluster before then; ask for less"));
            }
        }
        Ok(())
    }

    /// When time limits will have made room for the demand.
    fn held_start(&self, now: Moment, holder: DemandKey) -> Moment {
        let opening = self.opening(now, holder, |_| true);
        opening.and_then(|opening| opening.start).unwrap_or(Moment::NEVER)
    }

    /// Gives the session's demands these time limits, and updates the ends and the pins of
    /// `grants`, which must be all that it has.
    fn set_time_limits(
        &mut self,
        key: SessionKey,
        limits: &[(DemandKey, Option<Duration>)],
        grants: &[GrantKey],
    ) {
        for &grant in grants {
            if let Some(end) = self.end_of(grant) {
                self.ledger.ending.remove(&(end, grant));
            }
        }
        for &(demand, time_limit) in limits {
            let pinned = self.sessions[key].spec.no_requeue && time_limit.is_some();
            let class = DemandClass { time_limit, pinned, ..self.demands[demand].class.clone() };
            if class != self.demands[demand].class {
                self.change_class(demand, class);
            }
        }
        self.index_demands(key);
        self.mark_session_stale(key);
        for &grant in grants {
            if let Some(end) = self.end_of(grant) {
                self.ledger.ending.insert((end, grant));
            }
            self.note_new_limit_in_allotments(grant);
        }
    }

    fn end_of(&self, grant: GrantKey) -> Option<Moment> {
        Some(self.ledger[grant].since + self.demand_of(grant).class.longest_stay()?)
    }
}

fn delays_holder(holder: JobId) -> Invalid {
    invalid!(
        "it was let in ahead of job {holder} because it would end in time, and that limit would \
         delay job {holder}; ask for less, or ask an admin"
    )
}
