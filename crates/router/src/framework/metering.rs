//! Counting a framework's grants for `rota usage`, as they pass through the router.

use std::collections::HashMap;

use rota_manager::{Clock, Publisher};
use rota_model::ask::AskId;
use rota_model::usage::Meter;
use rota_model::view::JobView;
use rota_model::{Amount, Name};
use rota_protocol::session::{FromFramework, ToFramework};

/// Follows one connection's messages. It reports what is left when it is dropped.
pub(super) struct GrantMeter {
    clock: Clock,
    publisher: Publisher,
    user: Name,
    pool: Name,
    /// The size of each ask, and whether it is granted.
    asks: HashMap<AskId, (Amount, bool)>,
    meter: Meter,
}

impl GrantMeter {
    pub(super) fn new(clock: Clock, publisher: Publisher, session: &JobView) -> Self {
        let (user, pool) = (session.user.clone(), session.pool.clone());
        Self { clock, publisher, user, pool, asks: HashMap::new(), meter: Meter::default() }
    }

    pub(super) fn hear_framework(&mut self, message: &FromFramework) {
        match message {
            FromFramework::Ask { shapes, asks, .. } => {
                let shapes = shapes.read().unwrap_or_default();
                for ask in asks {
                    let Some(shape) = shapes.get(ask.shape as usize) else { continue };
                    self.asks.entry(ask.id).or_insert((shape.resources.amount, false));
                }
            }
            FromFramework::Release(asks) => self.forget(asks.iter().copied()),
            _ => {}
        }
    }

    pub(super) fn hear_member(&mut self, message: &ToFramework) {
        match message {
            ToFramework::Granted(grants) => {
                let now = self.clock.now();
                for grant in grants {
                    if let Some((amount, is_granted @ false)) = self.asks.get_mut(&grant.ask) {
                        *is_granted = true;
                        self.meter.hold(now, *amount, true);
                    }
                }
            }
            ToFramework::Revoked(revoked) => self.forget(revoked.iter().map(|&(ask, _)| ask)),
            ToFramework::Rejected(asks, _) => self.forget(asks.iter().copied()),
            _ => {}
        }
    }

    pub(super) fn report(&mut self) {
        if let Some(reading) = self.meter.take_reading(self.clock.now(), &self.user, &self.pool) {
            self.publisher.record_use(reading);
        }
    }

    fn forget(&mut self, asks: impl Iterator<Item = AskId>) {
        let now = self.clock.now();
        for ask in asks {
            if let Some((amount, true)) = self.asks.remove(&ask) {
                self.meter.free(now, amount);
            }
        }
    }
}

impl Drop for GrantMeter {
    fn drop(&mut self) {
        self.report();
    }
}
