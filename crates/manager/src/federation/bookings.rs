//! BookingsActor: which member holds each of a router's reservations, and under which id.

use std::collections::BTreeMap;

use actix::prelude::*;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::{Amount, Name, ReservationId};
use rota_protocol::calls::{
    CancelReservation, GetReservation, ListReservations, MemberState, Reserve,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Federation, Link};
use crate::Cluster;
use crate::cluster::{Outcome, Reply, ask, messages};
use crate::records::keys;
use crate::storage::{Storage, put};

/// It is stored before the request is sent, so that a repeat goes to the same member.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Routed {
    user: Name,
    nonce: Uuid,
    member: Name,
    remote: Option<ReservationId>,
}

pub(super) struct BookingsActor {
    storage: Storage,
    last_id: ReservationId,
    all: BTreeMap<ReservationId, Routed>,
}

pub(super) enum ToBookings {
    /// Gives it an id, unless one with its nonce has been opened already.
    Open(Routed, Outcome<(ReservationId, Routed)>),
    Set(ReservationId, Option<Routed>, Outcome<()>),
    From(ReservationId, usize, Reply<Vec<(ReservationId, Routed)>>),
}

messages!(ToBookings);

impl Actor for BookingsActor {
    type Context = Context<Self>;
}

impl Handler<ToBookings> for BookingsActor {
    type Result = ();

    fn handle(&mut self, message: ToBookings, ctx: &mut Context<Self>) {
        match message {
            ToBookings::Open(new, reply) => {
                let is_same = |it: &Routed| it.nonce == new.nonce && it.user == new.user;
                if let Some((&id, old)) = self.all.iter().find(|(_, it)| is_same(it)) {
                    return reply.send(Ok((id, old.clone())));
                }
                self.last_id.0 += 1;
                self.set(self.last_id, Some(new.clone()), (self.last_id, new), reply, ctx);
            }
            ToBookings::Set(id, routed, reply) => self.set(id, routed, (), reply, ctx),
            ToBookings::From(first, limit, reply) => reply.send(
                self.all.range(first..).take(limit).map(|(&id, it)| (id, it.clone())).collect(),
            ),
        }
    }
}

impl BookingsActor {
    pub(super) async fn load(storage: Storage) -> Result<Self, Failure> {
        let mut all = BTreeMap::new();
        storage
            .each(keys::ROUTED, &[], |key, it| _ = all.insert(ReservationId(keys::id_in(key)), it))
            .await?;
        let last_id = storage.get(keys::LAST_RESERVATION.to_vec()).await?.unwrap_or_default();
        Ok(Self { storage, last_id, all })
    }

    fn set<T: 'static>(
        &mut self,
        id: ReservationId,
        routed: Option<Routed>,
        answer: T,
        reply: Outcome<T>,
        ctx: &mut Context<Self>,
    ) {
        let key = keys::numbered(keys::ROUTED, id.0);
        let change = routed.as_ref().map_or(Change::Delete(key.clone()), |it| put(key, it));
        let stored =
            self.storage.commit(vec![put(keys::LAST_RESERVATION.to_vec(), &self.last_id), change]);
        ctx.wait(stored.into_actor(self).map(move |stored, bookings, _| {
            match routed {
                _ if stored.is_err() => {}
                Some(routed) => _ = bookings.all.insert(id, routed),
                None => _ = bookings.all.remove(&id),
            }
            reply.send(stored.map(|()| answer));
        }));
    }
}

/// A reservation, as its member knows it.
pub(crate) struct Holding<'a> {
    pub(crate) link: &'a Link,
    pub(crate) id: ReservationId,
    owner: Name,
}

impl Federation {
    pub(crate) async fn holding(&self, id: ReservationId) -> Result<Holding<'_>, Failure> {
        let found = ask(&self.bookings, |reply| ToBookings::From(id, 1, reply)).await?.pop();
        match found {
            Some((own, Routed { user: owner, member, remote: Some(remote), .. })) if own == id => {
                Ok(Holding { link: &self.member(&member)?.link, id: remote, owner })
            }
            _ => Err(failure!(NotFound, "there is no reservation {id}; see `rota reservations`")),
        }
    }

    async fn own_holding(
        &self,
        caller: &Caller,
        id: ReservationId,
    ) -> Result<Holding<'_>, Failure> {
        let holding = self.holding(id).await?;
        caller.may_act_on(format_args!("reservation {id}"), &holding.owner).map(|()| holding)
    }

    /// Members are tried in the router's order until one accepts.
    pub(crate) async fn reserve(
        &self,
        cluster: &Cluster,
        caller: &Caller,
        call: Reserve,
    ) -> Result<ReservationView, Failure> {
        if let Some(id) = call.replaces {
            let Holding { link, id: remote, owner } = self.own_holding(caller, id).await?;
            let view = link.call(Some(&owner), Reserve { replaces: Some(remote), ..call }).await?;
            return Ok(ReservationView { id: view.id.and(Some(id)), ..view });
        }
        let (config, mut members) = (cluster.config(), self.survey(Amount::ZERO));
        let (policy, mut rng) =
            (config.federation_of(call.request.pool.as_ref()), fastrand::Rng::new());
        let call = Reserve { nonce: Some(call.nonce.unwrap_or_else(Uuid::new_v4)), ..call };
        let mut best = Err(failure!(Unavailable, "no member answers; see `rota members`"));
        loop {
            let home =
                rota_federation::route(policy, &members, &self.places.borrow(), &[], &mut rng);
            let Some(home) = home else { return best };
            members[home].active = false;
            let wait =
                |view: &ReservationView| (view.earliest_deadline.is_none(), view.earliest_deadline);
            match self.reserve_at(&self.members[home].link, caller, call.clone()).await {
                Ok(view) if view.accepted => return Ok(view),
                // It may have been booked, so no other member may be asked.
                Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                Ok(view) if best.as_ref().ok().is_none_or(|best| wait(&view) < wait(best)) => {
                    best = Ok(view)
                }
                Err(failure) if best.is_err() => best = Err(failure),
                _ => {}
            }
        }
    }

    async fn reserve_at(
        &self,
        link: &Link,
        caller: &Caller,
        call: Reserve,
    ) -> Result<ReservationView, Failure> {
        let (user, nonce) = (caller.user.clone(), call.nonce.unwrap_or_default());
        if call.dry_run {
            return link.call(Some(&user), call).await;
        }
        let routed = Routed { user, nonce, member: link.name.clone(), remote: None };
        let (id, routed) = ask(&self.bookings, |reply| ToBookings::Open(routed, reply)).await??;
        let outcome = self.member(&routed.member)?.link.call(Some(&routed.user), call).await;
        if !outcome.as_ref().is_err_and(|failure| failure.code == Code::Unavailable) {
            let remote = outcome.as_ref().ok().and_then(|view| view.id);
            let kept = remote.map(|_| Routed { remote, ..routed });
            ask(&self.bookings, |reply| ToBookings::Set(id, kept, reply)).await??;
        }
        outcome.map(|view| ReservationView { id: view.id.and(Some(id)), ..view })
    }

    pub(crate) async fn reservation(
        &self,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        let Holding { link, id: remote, owner } = self.holding(id).await?;
        let found = link.call(Some(&owner), GetReservation { id: remote }).await;
        if found.as_ref().is_err_and(|failure| failure.code == Code::NotFound) {
            ask(&self.bookings, |reply| ToBookings::Set(id, None, reply)).await??;
        }
        found.map(|(view, request)| (ReservationView { id: Some(id), ..view }, request))
    }

    /// Those at members that do not answer are left out.
    pub(crate) async fn reservations(
        &self,
        query: ListReservations,
    ) -> Result<Vec<ReservationView>, Failure> {
        let first = ReservationId(query.after.map_or(0, |id| id.0.saturating_add(1)));
        let mut views = Vec::new();
        for (id, routed) in
            ask(&self.bookings, |reply| ToBookings::From(first, usize::MAX, reply)).await?
        {
            let is_up = self.member(&routed.member).is_ok_and(|it| it.state() == MemberState::Up);
            if is_up && views.len() < query.limit {
                let view = self.reservation(id).await.ok().map(|(view, _)| view);
                views.extend(view.filter(|view| query.all || view.is_live()));
            }
        }
        Ok(views)
    }

    pub(crate) async fn cancel_reservation(
        &self,
        caller: &Caller,
        id: ReservationId,
    ) -> Result<(), Failure> {
        let Holding { link, id, owner } = self.own_holding(caller, id).await?;
        link.call(Some(&owner), CancelReservation { id }).await
    }
}
