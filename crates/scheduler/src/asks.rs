//! Taking in a framework's asks. Each has an id of its own, and places that it prefers or excludes.

use std::collections::hash_map::Entry;

use rota_model::ask::{Ask, AskBatch, Shape};
use rota_model::{Invalid, invalid, limits};
use smallvec::SmallVec;

use crate::keys::SessionKey;
use crate::scheduler::Scheduler;
use crate::state::demand::Request;
use crate::state::session::AskState;

/// Most asks prefer no more places than this.
const FEW_PLACES: usize = 8;

impl Scheduler {
    /// Takes all of the batch or none. An id that already waits or is granted adds nothing.
    pub fn ask(&mut self, key: SessionKey, batch: AskBatch) -> Result<(), Invalid> {
        let Some(session) = self.sessions.get(key) else { return Ok(()) };
        if session.asks.len() + batch.asks.len() > limits::SESSION_ASKS {
            let most = limits::SESSION_ASKS;
            return Err(invalid!("a session may have {most} asks at a time; release some first"));
        }
        let most = limits::SESSION_SHAPES;
        if self.remove_idle_demands(key, batch.shapes.len()) + batch.shapes.len() > most {
            return Err(invalid!(
                "a session's asks may have {most} different sizes, labels and time limits at a time; \
                 round the time limits, or release some first"
            ));
        }
        if batch.places.iter().any(|place| place.len() > limits::NAME_BYTES) {
            let most = limits::NAME_BYTES;
            return Err(invalid!(
                "a place's name has more than {most} bytes; name a node or a rack"
            ));
        }
        for shape in &batch.shapes {
            self.check_shape(shape)?;
        }
        for ask in &batch.asks {
            check_ask(ask, &batch)?;
        }
        self.forget_unused_names();
        self.enqueue(key, batch);
        Ok(())
    }

    fn check_shape(&self, shape: &Shape) -> Result<(), Invalid> {
        shape.validate()?;
        let mut kinds = shape.resources.named.keys();
        match kinds.find(|kind| self.nodes.known_counter(kind).is_none()) {
            Some(kind) if self.nodes.count() > 0 => Err(invalid!(
                "no node has slots of type {kind:?}; add them to [slots] or to an agent's \
                 --resource"
            )),
            _ => Ok(()),
        }
    }

    /// Puts each new ask of a sound batch in the queue of the demand for its shape.
    fn enqueue(&mut self, key: SessionKey, batch: AskBatch) {
        let AskBatch { shapes, places, mut asks } = batch;
        let places: Vec<_> = places.iter().map(|name| self.nodes.places.id(name)).collect();
        let requests = shapes.into_iter().map(|shape| Request { shape, ..Request::default() });
        let demands: Vec<_> = requests.map(|request| self.demand_for(key, &request)).collect();
        let mut added = vec![0; demands.len()];

        // The asks for the first ask's demand stay in `asks`, whose memory that demand then takes
        // over. So most asks are never copied.
        let Some(first) = asks.first() else { return };
        let usual = demands[first.shape as usize];
        let session = &mut self.sessions[key];
        session.asks.reserve(asks.len());
        asks.retain_mut(|ask| {
            let Entry::Vacant(vacant) = session.asks.entry(ask.id) else { return false };
            let demand = demands[ask.shape as usize];
            vacant.insert(AskState::Waiting(demand));
            added[ask.shape as usize] += 1;
            for place in ask.places.iter_mut() {
                *place = places[*place as usize];
            }
            if demand != usual {
                let moved = Ask { places: std::mem::take(&mut ask.places), ..*ask };
                self.demands[demand].queue.push(moved);
            }
            demand == usual
        });
        self.demands[usual].queue.append(asks);
        for (demand, count) in demands.into_iter().zip(added) {
            self.set_pending(demand, self.demands[demand].pending + count);
        }
    }
}

#[inline]
fn check_ask(ask: &Ask, batch: &AskBatch) -> Result<(), Invalid> {
    let Ask { id, shape, preferred, places } = ask;
    let is_well_formed = (*shape as usize) < batch.shapes.len()
        && (*preferred as usize) <= places.len()
        && places.len() <= limits::CONSTRAINTS
        && places.iter().all(|&place| (place as usize) < batch.places.len());
    if !is_well_formed {
        return Err(invalid!("ask {id} is malformed"));
    }
    let (preferred, excluded) = places.split_at(*preferred as usize);
    if excluded.is_empty() {
        return Ok(());
    }
    let mut preferred = SmallVec::<[u32; FEW_PLACES]>::from_slice(preferred);
    preferred.sort_unstable();
    match excluded.iter().find(|place| preferred.binary_search(place).is_ok()) {
        Some(&place) => Err(invalid!(
            "ask {id} both prefers and excludes {:?}; keep one of the two",
            batch.places[place as usize]
        )),
        None => Ok(()),
    }
}
