//! ReservationTableActor: which member holds each of a router's reservations, and under which id.

use std::collections::BTreeMap;

use actix::prelude::*;
use rota_manager::actor_messages;
use rota_manager::request::{Outcome, Reply};
use rota_manager::store::{Storage, keys, put};
use rota_model::ReservationId;
use rota_protocol::Failure;
use rota_store::Change;

use crate::records::RoutedReservation;

/// Owns the table. Its mailbox waits while a change is stored.
pub(crate) struct ReservationTableActor {
    storage: Storage,
    last_id: ReservationId,
    rows: BTreeMap<ReservationId, RoutedReservation>,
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
                let is_same =
                    |row: &RoutedReservation| row.nonce == new.nonce && row.user == new.user;
                if let Some((&id, row)) = self.rows.iter().find(|(_, row)| is_same(row)) {
                    return reply.send(Ok((id, row.clone())));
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
            ToReservationTable::Get(id, reply) => reply.send(self.rows.get(&id).cloned()),
            ToReservationTable::List(first, reply) => {
                reply.send(self.rows.range(first..).map(|(&id, row)| (id, row.clone())).collect());
            }
        }
    }
}

impl ReservationTableActor {
    pub(crate) async fn read(storage: &Storage) -> Result<Self, Failure> {
        let mut rows = BTreeMap::new();
        let keep = |key: &[u8], row| {
            rows.insert(ReservationId(keys::id_in(key)), row);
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
                match row {
                    Some(row) => table.rows.insert(id, row),
                    None => table.rows.remove(&id),
                };
            }
            then(stored);
        }));
    }
}
