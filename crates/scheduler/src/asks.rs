//! A framework's asks: each has an id of its own, and places that it prefers or excludes.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rota_model::ask::{Ask, AskBatch, AskId};
use rota_model::{Invalid, invalid, limits};

use crate::ask_ids::AskMap;
use crate::nodes::PlaceId;
use crate::session::AskState;
use crate::{Request, Scheduler, SessionKey};

/// One demand's asks in order, each with its places resolved.
#[derive(Default)]
pub(crate) struct AskQueue {
    pub(crate) asks: VecDeque<Ask>,
    /// How many asks of each id are still in the queue, though they were withdrawn.
    withdrawn: AskMap<u32>,
}

impl AskQueue {
    /// The first ask's preferred places, and its excluded ones.
    #[inline]
    pub(crate) fn first_places(&self) -> Option<(&[PlaceId], &[PlaceId])> {
        self.asks.front().map(|ask| ask.places.split_at(ask.preferred as usize))
    }

    /// Keeps the queue within twice the asks that still `wait`.
    pub(crate) fn withdraw(&mut self, id: AskId, wait: u64) {
        *self.withdrawn.entry(id).or_default() += 1;
        if self.asks.len() as u64 > 2 * wait {
            self.asks.retain(|ask| !strike(&mut self.withdrawn, ask.id));
        }
    }

    #[inline]
    pub(crate) fn skip_withdrawn(&mut self) {
        while !self.withdrawn.is_empty()
            && self.asks.pop_front_if(|first| strike(&mut self.withdrawn, first.id)).is_some()
        {
        }
    }
}

/// Says whether an ask of this id was withdrawn, and counts it off.
fn strike(withdrawn: &mut AskMap<u32>, id: AskId) -> bool {
    match withdrawn.get_mut(&id) {
        Some(count @ 2..) => *count -= 1,
        Some(_) => _ = withdrawn.remove(&id),
        None => return false,
    }
    true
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
        let (mut asks, mut added) = (batch.asks, vec![0; demands.len()]);

        // The first ask's demand takes over the batch's memory, so most asks are never copied.
        let Some(usual) = asks.first().map(|ask| demands[ask.shape as usize].1) else {
            return Ok(());
        };
        let session = &mut self.sessions[key];
        session.asks.reserve(asks.len());
        asks.retain_mut(|ask| {
            let Entry::Vacant(vacant) = session.asks.entry(ask.id) else { return false };
            let (index, demand) = demands[ask.shape as usize];
            vacant.insert(AskState::Waiting(index));
            added[ask.shape as usize] += 1;
            ask.places.iter_mut().for_each(|place| *place = places[*place as usize]);
            if demand != usual {
                self.demands[demand]
                    .queue
                    .asks
                    .push_back(Ask { places: std::mem::take(&mut ask.places), ..*ask });
            }
            demand == usual
        });
        match &mut self.demands[usual].queue.asks {
            queue if queue.is_empty() && 2 * asks.len() > asks.capacity() => *queue = asks.into(),
            queue => queue.extend(asks),
        }
        for ((_, demand), count) in demands.into_iter().zip(added) {
            self.add_pending(demand, count);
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
}
