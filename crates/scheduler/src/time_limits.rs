//! The time limits of grants. Backfill relies on them, so whoever holds a grant must keep to its.

use std::ops::Range;

use rota_model::ask::{AskId, Shape};
use rota_model::units::{Mib, Span};
use rota_model::{Invalid, Moment, invalid};

use crate::keys::{GrantKey, SessionKey};
use crate::scheduler::Scheduler;

impl Scheduler {
    /// Holds a framework's ask to its pool's `max_time` and `max_memory`, as a job is held to them.
    /// An ask that names no time, or no memory, gets the pool's default or else its maximum.
    pub fn admit_shape(&self, session: SessionKey, shape: &mut Shape) -> Result<(), Invalid> {
        let Some(session) = self.sessions.get(session) else { return Ok(()) };
        let pool = &self.pools.pools[self.pools.accounts[session.account].pool];
        let name = &pool.name;
        if let Some(max) = pool.config.max_time {
            let default = pool.config.default_time.unwrap_or(max);
            let asked = Span(*shape.time_limit.get_or_insert(default.0));
            if asked.0 > max.0 {
                return Err(invalid!(
                    "a time limit of {asked} is above the {max} that pool {name} allows"
                ));
            }
        }
        if let Some(max) = pool.config.max_memory {
            let memory_mib = &mut shape.resources.amount.memory_mib;
            if *memory_mib == 0 {
                *memory_mib = pool.config.default_memory.unwrap_or(max).0;
            }
            let asked = Mib(*memory_mib);
            if asked.0 > max.0 {
                return Err(invalid!(
                    "{asked} of memory is above the {max} that pool {name} allows"
                ));
            }
        }
        Ok(())
    }

    /// When a grant's time limit runs out, if it has one.
    pub fn time_limit_of(&self, grant: GrantKey) -> Option<Moment> {
        let entry = self.ledger.entries.get(grant)?;
        Some(entry.since + self.demands[entry.demand].class.time_limit?)
    }

    /// The first moment, from `from` on, at which a grant's time limit runs out.
    pub fn next_time_limit(&self, from: Moment) -> Option<Moment> {
        self.limits_from(from).next().map(|(end, _)| end)
    }

    /// The grants whose time limits run out within the span.
    pub fn time_limits_within(
        &self,
        span: Range<Moment>,
    ) -> impl Iterator<Item = (SessionKey, AskId)> {
        let within = self.limits_from(span.start).take_while(move |&(end, _)| end < span.end);
        within.map(|(_, grant)| {
            let entry = &self.ledger[grant];
            (self.demands[entry.demand].session, entry.ask)
        })
    }

    fn limits_from(&self, from: Moment) -> impl Iterator<Item = (Moment, GrantKey)> {
        // The default key sorts after every real one, so this starts after the moment before.
        let just_before = (Moment(from.0.saturating_sub(1)), GrantKey::default());
        self.ledger.ending.range(just_before..).copied()
    }
}
