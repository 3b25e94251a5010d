//! Calls that book resources ahead of time.

use rota_model::ReservationId;
use rota_model::job::Command;
use rota_model::reservation::{ReservationRequest, ReservationView};
use uuid::Uuid;

use super::call::calls;

calls! {
    /// Books a reservation. A refusal is a reply, not a failure.
    Reserve {
        request: ReservationRequest,
        /// A reservation that this one replaces. It stays if this one is refused.
        replaces: Option<ReservationId>,
        /// Only say what the answer would be.
        dry_run: bool,
        /// Names the request, so that it can be sent again if its reply is lost.
        nonce: Option<Uuid>,
        /// A command that is run if the reservation is moved, dropped or at risk.
        notify: Option<Command>,
    } -> ReservationView;

    /// Gives a reservation, and the request that made it.
    GetReservation { id: ReservationId } -> (ReservationView, ReservationRequest);

    /// Lists a page of reservations in order of id. With `all`, those that are over too.
    ListReservations {
        after: Option<ReservationId>,
        limit: usize,
        all: bool,
    } -> Vec<ReservationView>;

    /// Gives up a reservation.
    CancelReservation { id: ReservationId } -> ();
}
