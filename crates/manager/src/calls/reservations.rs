//! Calls about reservations.

use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages};

use crate::manager::{CallKind, Serve, Services};

impl Serve for Reserve {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ReservationView, Failure> {
        if let Some(hook) = &self.notify {
            hook.validate()?;
        }
        services.backend.reserve(caller, self).await
    }
}

impl Serve for GetReservation {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        self,
        services: &Services,
        _: &Caller,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        services.backend.reservation(self.id).await
    }
}

impl Serve for ListReservations {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(
        mut self,
        services: &Services,
        _: &Caller,
    ) -> Result<Vec<ReservationView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        let mut reservations = services.backend.list_reservations(self).await?;
        Pages::cut(&mut reservations);
        Ok(reservations)
    }
}

impl Serve for CancelReservation {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        services.backend.cancel_reservation(caller, self.id).await
    }
}
