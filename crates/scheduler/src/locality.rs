//! Delay scheduling: a demand waits a while for a node that it prefers, and then for its rack.

use std::time::Duration;

use rota_model::Moment;
use rota_model::ask::Locality;

use crate::keys::DemandKey;
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;

/// How many of a framework's asks are tried for a local place before the session waits.
pub(crate) const LOCALITY_LOOKAHEAD: u64 = 256;

/// How soon the asks beyond the look-ahead are tried.
const LOOKAHEAD_RETRY: Duration = Duration::from_millis(100);

impl Scheduler {
    /// How far from its preferred places the demand will go now.
    #[inline]
    pub(crate) fn reach(&self, now: Moment, demand: &Demand) -> Locality {
        if demand.reach == Locality::Anywhere {
            return Locality::Anywhere;
        }
        let waited = demand.missed_since.map(|since| now.since(since)).unwrap_or_default();
        match waited.checked_sub(self.node_wait(demand)) {
            None => Locality::Node,
            Some(beyond) if beyond < self.config.locality.rack_wait.0 => Locality::Rack,
            Some(_) => Locality::Anywhere,
        }
    }

    /// Starts the demand's locality timer, and asks for a pass when its `reach` will widen.
    pub(crate) fn note_locality_miss(&mut self, now: Moment, key: DemandKey, reach: Locality) {
        let since = *self.demands[key].missed_since.get_or_insert(now);
        let demand = &self.demands[key];
        let accepts_rack_at = since + self.node_wait(demand);
        let retry_at = match reach {
            Locality::Node => accepts_rack_at,
            Locality::Rack => accepts_rack_at + self.config.locality.rack_wait.0,
            // Only exclusions are left in the way, and asks past the look-ahead may not share them.
            Locality::Anywhere if demand.pending > LOCALITY_LOOKAHEAD => now + LOOKAHEAD_RETRY,
            Locality::Anywhere => return,
        };
        let soonest = self.locality_wakeup.map_or(retry_at, |other| other.min(retry_at));
        self.locality_wakeup = Some(soonest);
    }

    /// How long the demand waits for a preferred node. One whose last grant was further off does not.
    #[inline]
    fn node_wait(&self, demand: &Demand) -> Duration {
        if demand.reach == Locality::Node {
            self.config.locality.node_wait.0
        } else {
            Duration::ZERO
        }
    }
}
