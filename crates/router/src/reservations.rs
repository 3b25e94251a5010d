//! Reservations through a router. Each is held whole by one member.

use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use rota_federation::names::localise_request;
use rota_manager::Settings;
use rota_manager::request::request;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::{Amount, Name, ReservationId};
use rota_protocol::calls::{
    CancelReservation, GetReservation, ListReservations, MemberState, Reserve,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure, failure};
use uuid::Uuid;

use crate::client::MemberClient;
use crate::members::Members;
use crate::records::RoutedReservation;
use crate::reservation_table::ToReservationTable;

/// Between checks for reservations that their members have forgotten.
const SWEEP_PERIOD: Duration = Duration::from_secs(60 * 60);

/// The calls about reservations, and the addresses that they use.
#[derive(Clone)]
pub(crate) struct Reservations {
    pub(crate) settings: Settings,
    pub(crate) members: Arc<Members>,
    pub(crate) table: Recipient<ToReservationTable>,
}

/// A reservation, as its member knows it.
pub(crate) struct RemoteReservation {
    pub(crate) client: Arc<MemberClient>,
    pub(crate) id: ReservationId,
    owner: Name,
}

impl Reservations {
    pub(crate) async fn locate(&self, id: ReservationId) -> Result<RemoteReservation, Failure> {
        let row = request(&self.table, |reply| ToReservationTable::Get(id, reply)).await?;
        let Some(RoutedReservation { user, member, remote: Some(remote), .. }) = row else {
            return Err(failure!(
                NotFound,
                "there is no reservation {id}; see `rota reservations`"
            ));
        };
        Ok(RemoteReservation {
            client: self.members.get(&member)?.client.clone(),
            id: remote,
            owner: user,
        })
    }

    pub(crate) async fn reserve(
        &self,
        caller: &Caller,
        call: Reserve,
    ) -> Result<ReservationView, Failure> {
        let Some(id) = call.replaces else { return self.reserve_anywhere(caller, call).await };
        let remote = self.locate_own(caller, id).await?;
        let mut call = Reserve { replaces: Some(remote.id), ..call };
        localise_request(&remote.client.name, &mut call.request);
        Ok(under_own_id(remote.client.call(Some(&remote.owner), call).await?, id))
    }

    pub(crate) async fn get(
        &self,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        let remote = self.locate(id).await?;
        let found = remote.client.call(Some(&remote.owner), GetReservation { id: remote.id }).await;
        // The member has let it expire, so the router does too.
        if found.as_ref().is_err_and(|failure| failure.code == Code::NotFound) {
            request(&self.table, |reply| ToReservationTable::Set(id, None, reply)).await??;
        }
        let (view, request) = found?;
        Ok((under_own_id(view, id), request))
    }

    /// A page of the router's reservations. Those at members that do not answer are left out.
    pub(crate) async fn list(
        &self,
        query: ListReservations,
    ) -> Result<Vec<ReservationView>, Failure> {
        let first = ReservationId(query.after.map_or(0, |id| id.0.saturating_add(1)));
        let mut views = Vec::new();
        let rows = request(&self.table, |reply| ToReservationTable::List(first, reply)).await?;
        for (id, row) in rows {
            if views.len() >= query.limit {
                break;
            }
            let member = self.members.get(&row.member);
            if member.is_ok_and(|member| member.state() == MemberState::Up)
                && let Ok((view, _)) = self.get(id).await
                && (query.all || view.is_live())
            {
                views.push(view);
            }
        }
        Ok(views)
    }

    /// Keeps the table from growing at a router where nobody lists reservations. It never returns.
    pub(crate) async fn keep_sweeping(self) {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            // A listing deletes each row that its member has forgotten.
            let every_row = ListReservations { after: None, limit: usize::MAX, all: false };
            if let Err(failure) = self.list(every_row).await {
                tracing::warn!(%failure, "expired reservations are kept until the next sweep");
            }
        }
    }

    pub(crate) async fn cancel(&self, caller: &Caller, id: ReservationId) -> Result<(), Failure> {
        let remote = self.locate_own(caller, id).await?;
        remote.client.call(Some(&remote.owner), CancelReservation { id: remote.id }).await
    }

    async fn locate_own(
        &self,
        caller: &Caller,
        id: ReservationId,
    ) -> Result<RemoteReservation, Failure> {
        let remote = self.locate(id).await?;
        caller.may_act_on(format_args!("reservation {id}"), &remote.owner)?;
        Ok(remote)
    }

    /// Tries the members in the router's order until one accepts. If none does, it gives the
    /// refusal that offers the earliest deadline.
    async fn reserve_anywhere(
        &self,
        caller: &Caller,
        mut call: Reserve,
    ) -> Result<ReservationView, Failure> {
        call.nonce.get_or_insert_with(Uuid::new_v4);
        let config = self.settings.config();
        let policy = config.federation_of(call.request.pool.as_ref());
        let mut untried = self.members.survey(Amount::ZERO);
        let mut rng = fastrand::Rng::new();
        let mut best = Err(failure!(Unavailable, "no member answers; see `rota members`"));
        loop {
            let next = rota_federation::route(
                policy,
                &untried,
                &self.members.places.borrow(),
                &[],
                &mut rng,
            );
            let Some(index) = next else { return best };
            untried[index].active = false;
            match self.reserve_at(&self.members.all()[index].client, caller, call.clone()).await {
                Ok(view) if view.accepted => return Ok(view),
                // It may have been booked, so no other member may be asked.
                Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                Ok(refusal) if best.as_ref().is_ok_and(|best| !offers_sooner(&refusal, best)) => {}
                Err(_) if best.is_ok() => {}
                better => best = better,
            }
        }
    }

    async fn reserve_at(
        &self,
        client: &MemberClient,
        caller: &Caller,
        mut call: Reserve,
    ) -> Result<ReservationView, Failure> {
        if call.dry_run {
            localise_request(&client.name, &mut call.request);
            return client.call(Some(&caller.user), call).await;
        }
        let new = RoutedReservation {
            user: caller.user.clone(),
            nonce: call.nonce.unwrap_or_default(),
            member: client.name.clone(),
            remote: None,
        };
        let (id, row) =
            request(&self.table, |reply| ToReservationTable::Open(new, reply)).await??;
        localise_request(&row.member, &mut call.request);
        // A repeat goes where the first try went.
        let outcome = self.members.get(&row.member)?.client.call(Some(&row.user), call).await;

        let is_in_doubt = outcome.as_ref().is_err_and(|failure| failure.code == Code::Unavailable);
        if !is_in_doubt {
            let remote = outcome.as_ref().ok().and_then(|view| view.id);
            let kept = remote.is_some().then_some(RoutedReservation { remote, ..row });
            request(&self.table, |reply| ToReservationTable::Set(id, kept, reply)).await??;
        }
        Ok(under_own_id(outcome?, id))
    }
}

/// Puts the router's id in place of the member's. A refusal has none.
fn under_own_id(view: ReservationView, id: ReservationId) -> ReservationView {
    ReservationView { id: view.id.and(Some(id)), ..view }
}

fn offers_sooner(refusal: &ReservationView, other: &ReservationView) -> bool {
    match (refusal.earliest_deadline, other.earliest_deadline) {
        (Some(deadline), Some(other)) => deadline < other,
        (Some(_), None) => true,
        (None, _) => false,
    }
}
