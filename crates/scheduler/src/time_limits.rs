//! The time limits of grants. Backfill relies on them, so whoever holds a grant must keep to its.

use std::ops::Range;

use rota_model::Moment;
use rota_model::ask::AskId;

use crate::keys::{GrantKey, SessionKey};
use crate::scheduler::Scheduler;

impl Scheduler {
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
