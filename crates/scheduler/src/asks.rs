//! A framework's asks: each has an id of its own, and places that it prefers or excludes.

use std::collections::hash_map::Entry;

use rota_model::ask::{Ask, AskBatch, AskId};
use rota_model::{Invalid, invalid, limits};
use smallvec::SmallVec;

use crate::nodes::PlaceId;
use crate::session::AskState;
use crate::{DemandKey, Request, Scheduler, SessionKey};

pub(crate) struct QueuedAsk {
    pub(crate) id: AskId,
    serial: u32,
    preferred: u32,
    places: SmallVec<[PlaceId; 4]>,
}

impl QueuedAsk {
    /// The preferred places, and the excluded.
    #[inline]
    pub(crate) fn places(&self) -> (&[PlaceId], &[PlaceId]) {
        self.places.split_at(self.preferred as usize)
    }
}

impl Scheduler {
    /// Takes all of the batch or none. An id that is already open or granted adds nothing.
    pub fn ask(&mut self, key: SessionKey, batch: AskBatch) -> Result<(), Invalid> {
        let Some(session) = self.sessions.get(key) else { return Ok(()) };
        if session.asks.len() + batch.asks.len() > limits::SESSION_ASKS {
            let most = limits::SESSION_ASKS;
            return Err(invalid!("a session may have {most} asks at a time; release some first"));
        }
        self.check_batch(&batch)?;

        let places: Vec<_> = batch.places.iter().map(|name| self.nodes.place_id(name)).collect();
        let requests =
            batch.shapes.into_iter().map(|shape| Request { shape, ..Request::default() });
        let demands: Vec<_> = requests.map(|request| self.demand_for(key, &request)).collect();
        let mut added = vec![0; demands.len()];
        batch.asks.iter().for_each(|ask| added[ask.shape as usize] += 1);
        for (&(_, demand), &count) in demands.iter().zip(&added) {
            self.demands[demand].queue.reserve(count);
        }

        let session = &mut self.sessions[key];
        session.asks.reserve(batch.asks.len());
        for Ask { id, shape, preferred, places: mut own } in batch.asks {
            let Entry::Vacant(vacant) = session.asks.entry(id) else {
                added[shape as usize] -= 1;
                continue;
            };
            let ((index, demand), serial) = (demands[shape as usize], session.serial as u32);
            session.serial += 1;
            vacant.insert(AskState::Waiting { demand: index, serial });
            own.iter_mut().for_each(|place| *place = places[*place as usize]);
            self.demands[demand].queue.push_back(QueuedAsk { id, serial, preferred, places: own });
        }
        for ((_, demand), count) in demands.into_iter().zip(added) {
            self.add_pending(demand, count as i64);
        }
        Ok(())
    }

    fn check_batch(&self, batch: &AskBatch) -> Result<(), Invalid> {
        for shape in &batch.shapes {
            shape.validate()?;
            let unknown = |kind| self.nodes.known_counter(kind).is_none();
            if let Some(kind) = shape.resources.named.keys().find(|&kind| unknown(kind))
                && self.nodes.keys().len() > 0
            {
                return Err(invalid!(
                    "no node has slots of type {kind:?}; add them to [slots] or to an agent's \
                     --resource"
                ));
            }
        }
        batch.asks.iter().try_for_each(|Ask { id, shape, preferred, places }| {
            let well_formed = (*shape as usize) < batch.shapes.len()
                && places.len() <= limits::CONSTRAINTS
                && places.iter().all(|&place| (place as usize) < batch.places.len());
            let halves = places.split_at_checked(*preferred as usize).filter(|_| well_formed);
            let (preferred, excluded) = halves.ok_or_else(|| invalid!("ask {id} is malformed"))?;
            match excluded.iter().find(|place| preferred.contains(place)) {
                Some(&place) => Err(invalid!(
                    "ask {id} both prefers and excludes {:?}; keep one of the two",
                    batch.places[place as usize]
                )),
                None => Ok(()),
            }
        })
    }

    /// Drops withdrawn asks from the front of the demand's queue.
    #[inline]
    pub(crate) fn skip_withdrawn(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        let asks = &self.sessions[demand.session].asks;
        while demand.queue.len() as u64 > demand.pending
            && demand.queue.pop_front_if(|front| !front.is_open(asks.get(&front.id))).is_some()
        {
        }
    }

    /// Keeps the queue within twice the asks that still wait.
    pub(crate) fn compact_queue(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        if demand.queue.len() as u64 > 2 * demand.pending {
            let asks = &self.sessions[demand.session].asks;
            demand.queue.retain(|ask| ask.is_open(asks.get(&ask.id)));
        }
    }
}

impl QueuedAsk {
    fn is_open(&self, state: Option<&AskState>) -> bool {
        matches!(state, Some(&AskState::Waiting { serial, .. }) if serial == self.serial)
    }
}
