//! ReservationTableActor: which member holds each of a router's reservations, and under which id.

use std::collections::{BTreeMap, BTreeSet};

use actix::prelude::*;
use rota_manager::actor_messages;
use rota_manager::request::{Outcome, Reply};
use rota_manager::store::{Storage, keys, put};
use rota_model::{Name, ReservationId};
use rota_protocol::Failure;
use rota_store::Change;
use uuid::Uuid;

use crate::records::RoutedReservation;

/// Owns the table. Its mailbox waits while a change is stored.
pub(crate) struct ReservationTableActor {
    storage: Storage,
    last_id: ReservationId,
    rows: Rows,
}

/// What the table can be asked.
pub(crate) enum ToReservationTable {
    /// Stores it under a new id, unless one with its user and nonce is there. Answers with the row.
    Open(RoutedReservation, Outcome<(ReservationId, RoutedReservation)>),
    /// Replaces a row, or deletes it.
    Set(ReservationId, Option<RoutedReservation>, Outcome<()>),
    Get(ReservationId, Reply<Option<RoutedReservation>>),
    /// For the rows from this id on.
    List(ReservationId, Reply<Vec<(ReservationId, RoutedReservation)>>),
}

actor_messages!(ToReservationTable);

impl Actor for ReservationTableActor {
    type Context = Context<Self>;
}

impl Handler<ToReservationTable> for ReservationTableActor {
    type Result = ();

    fn handle(&mut self, message: ToReservationTable, ctx: &mut Context<Self>) {
        match message {
            ToReservationTable::Open(new, reply) => {
                if let Some(id) = self.rows.find(&new.user, new.nonce) {
                    return reply.send(Ok((id, self.rows.by_id[&id].clone())));
                }
                self.last_id.0 += 1;
                let id = self.last_id;
                self.store(id, Some(new.clone()), ctx, move |stored| {
                    reply.send(stored.map(|()| (id, new)));
                });
            }
            ToReservationTable::Set(id, row, reply) => {
                self.store(id, row, ctx, |stored| reply.send(stored));
            }
            ToReservationTable::Get(id, reply) => reply.send(self.rows.by_id.get(&id).cloned()),
            ToReservationTable::List(first, reply) => {
                let rows = self.rows.by_id.range(first..);
                reply.send(rows.map(|(&id, row)| (id, row.clone())).collect());
            }
        }
    }
}

impl ReservationTableActor {
    pub(crate) async fn read(storage: &Storage) -> Result<Self, Failure> {
        let mut rows = Rows::default();
        let keep = |key: &[u8], row| {
            rows.set(ReservationId(keys::id_in(key)), Some(row));
        };
        storage.each(keys::ROUTED_RESERVATIONS, &[], keep).await?;
        let last_id = storage.get(keys::LAST_RESERVATION.to_vec()).await?.unwrap_or_default();
        Ok(Self { storage: storage.clone(), last_id, rows })
    }

    fn store(
        &mut self,
        id: ReservationId,
        row: Option<RoutedReservation>,
        ctx: &mut Context<Self>,
        then: impl FnOnce(Result<(), Failure>) + 'static,
    ) {
        let key = keys::numbered(keys::ROUTED_RESERVATIONS, id.0);
        let change = match &row {
            Some(row) => put(key, row),
            None => Change::Delete(key),
        };
        let last_id = put(keys::LAST_RESERVATION.to_vec(), &self.last_id);
        let stored = self.storage.commit(vec![last_id, change]);
        ctx.wait(stored.into_actor(self).map(move |stored, table, _| {
            if stored.is_ok() {
                table.rows.set(id, row);
            }
            then(stored);
        }));
    }
}

/// The rows, and an index of them by the call that made each.
#[derive(Default)]
struct Rows {
    by_id: BTreeMap<ReservationId, RoutedReservation>,
    /// Each row's user, nonce and id.
    by_call: BTreeSet<(Name, Uuid, ReservationId)>,
}

impl Rows {
    /// Adds or replaces a row, or deletes it.
    fn set(&mut self, id: ReservationId, row: Option<RoutedReservation>) {
        if let Some(old) = self.by_id.remove(&id) {
            self.by_call.remove(&(old.user, old.nonce, id));
        }
        if let Some(row) = row {
            self.by_call.insert((row.user.clone(), row.nonce, id));
            self.by_id.insert(id, row);
        }
    }

    /// The row that this user's call with this nonce made.
    fn find(&self, user: &Name, nonce: Uuid) -> Option<ReservationId> {
        let first = (user.clone(), nonce, ReservationId(0));
        let last = (user.clone(), nonce, ReservationId(u64::MAX));
        self.by_call.range(first..=last).next().map(|&(_, _, id)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_found_by_its_user_and_nonce_until_it_is_deleted() {
        let ann = Name::from("ann");
        let nonce = Uuid::from_u128(1);
        let id = ReservationId(7);
        let row =
            RoutedReservation { user: ann.clone(), nonce, member: "east".into(), remote: None };
        let mut rows = Rows::default();
        rows.set(id, Some(row.clone()));
        rows.set(id, Some(RoutedReservation { remote: Some(ReservationId(1)), ..row }));
        assert_eq!(rows.find(&ann, nonce), Some(id));
        assert_eq!(rows.find(&ann, Uuid::from_u128(2)), None);
        assert_eq!(rows.find(&Name::from("bob"), nonce), None);

        rows.set(id, None);
        assert_eq!(rows.find(&ann, nonce), None);
        assert!(rows.by_id.is_empty());
    }
}
