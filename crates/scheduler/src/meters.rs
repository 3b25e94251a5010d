//! Summing what chosen sessions hold, for `rota usage`.

use rota_model::Moment;
use rota_model::usage::{Reading, Sums};

use crate::keys::SessionKey;
use crate::scheduler::Scheduler;

impl Scheduler {
    /// Sums the grants of a session that has none yet.
    pub fn start_meter(&mut self, session: SessionKey) {
        let Some(session) = self.sessions.get_mut(session) else { return };
        session.meter = Some(Box::default());
    }

    /// Adds what a command on one of its grants has used.
    pub fn add_to_meter(&mut self, now: Moment, session: SessionKey, used: Sums) {
        let Some(session) = self.sessions.get_mut(session) else { return };
        if let Some(meter) = &mut session.meter {
            meter.add_use(now, used);
        }
    }

    /// What it has held since its meter was last read.
    pub fn read_meter(&mut self, now: Moment, session: SessionKey) -> Option<Reading> {
        let session = self.sessions.get_mut(session)?;
        session.meter.as_mut()?.take_reading(now, &session.spec.user, &session.spec.pool)
    }
}
