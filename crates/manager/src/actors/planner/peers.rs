//! All that the planner's actor uses of the rest of the manager.

use std::sync::Arc;

use actix::Recipient;
use rota_model::config::Config;
use rota_model::{ReservationId, Timestamp};
use rota_plan::{Booking, Denial, Input, Notice, Proposal, Survey, Update};
use rota_protocol::Failure;
use rota_protocol::handshake::{Caller, Role};
use rota_scheduler::calendar::SurveyRequest;
use rota_store::Change;

use crate::messages::{Notification, Subject, ToNotifier, ToScheduler};
use crate::request::request;
use crate::settings::Settings;
use crate::store::{Storage, keys, put};

/// The addresses and settings through which the planner's effects are carried out.
pub(crate) struct PlannerPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) notifier: Recipient<ToNotifier>,
}

impl PlannerPeers {
    pub(super) fn now(&self) -> Timestamp {
        self.settings.clock.wall()
    }

    pub(super) fn config(&self) -> Arc<Config> {
        self.settings.config()
    }

    pub(super) fn survey(&self, wanted: SurveyRequest) -> impl Future<Output = Input> + use<> {
        // The mode is read first, so that the nodes that ended a recovery are in the survey.
        let mode = self.settings.mode();
        let is_partial = mode.recovering || mode.safe;
        let surveyed = request(&self.scheduler, |reply| ToScheduler::Survey(wanted, reply));
        async move {
            let survey = surveyed.await.map(|cluster| Survey { cluster, is_partial });
            Input::Surveyed(survey.map_err(unavailable))
        }
    }

    pub(super) fn propose(&self, proposal: Proposal) -> impl Future<Output = Input> + use<> {
        let is_taken = request(&self.scheduler, |reply| ToScheduler::Propose(proposal, reply));
        async { Input::Proposed(is_taken.await.map_err(unavailable)) }
    }

    pub(super) fn commit(
        &self,
        last_id: ReservationId,
        bookings: &[(ReservationId, Booking)],
    ) -> impl Future<Output = Input> + use<> {
        let mut changes = puts(bookings);
        changes.push(put(keys::LAST_RESERVATION.to_vec(), &last_id));
        let committed = self.storage.commit(changes);
        async { Input::Committed(committed.await.map_err(unavailable)) }
    }

    pub(super) fn persist(
        &self,
        bookings: &[(ReservationId, Booking)],
    ) -> impl Future<Output = Input> + use<> {
        let persisted = self.storage.persist(puts(bookings));
        async {
            persisted.await;
            Input::Persisted
        }
    }

    pub(super) fn delete(&self, ids: &[ReservationId]) {
        let deletions = ids.iter().map(|&id| Change::Delete(keys::reservation(id)));
        // The write is queued by the call, whether or not anything waits for it.
        drop(self.storage.persist(deletions.collect()));
    }

    pub(super) fn update_scheduler(&self, update: Update) {
        self.scheduler.do_send(ToScheduler::Plan(update));
    }

    pub(super) fn notify(&self, notice: Notice) {
        let role = match notice.owner.role {
            rota_plan::Role::Admin => Role::Admin,
            rota_plan::Role::User => Role::User,
        };
        let notification = Notification {
            event: notice.event,
            message: Some(notice.message),
            subject: Subject::Reservation(Box::new(notice.view)),
            owner: Caller::vouched(notice.owner.user, role),
            pool: None,
            hook: Some(notice.hook),
        };
        self.notifier.do_send(ToNotifier::Event(Box::new(notification), None));
    }
}

fn puts(bookings: &[(ReservationId, Booking)]) -> Vec<Change> {
    bookings.iter().map(|(id, booking)| put(keys::reservation(*id), booking)).collect()
}

fn unavailable(failure: Failure) -> Denial {
    Denial::Unavailable(failure.message)
}
