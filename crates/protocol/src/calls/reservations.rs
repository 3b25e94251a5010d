use rota_model::ReservationId;
use rota_model::reservation::{ReservationRequest, ReservationView};

super::calls! {
    /// A refusal is a reply, not a failure.
    Reserve {
        request: ReservationRequest,
        /// Planned as if that one were absent. If it is refused, that one stays.
        replaces: Option<ReservationId>,
        dry_run: bool,
        /// So that a request whose reply was lost can be sent again.
        nonce: Option<uuid::Uuid>,
        /// Is run if the reservation is moved, dropped or at risk.
        notify: Option<rota_model::job::Command>,
    } -> ReservationView;
    GetReservation { id: ReservationId } -> (ReservationView, ReservationRequest);
    /// By id.
    ListReservations { after: Option<ReservationId>, limit: usize, all: bool } -> Vec<ReservationView>;
    CancelReservation { id: ReservationId } -> ();
}
