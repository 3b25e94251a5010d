//! Reading a whole listing, which the manager gives a page at a time.

use rota_model::reservation::ReservationView;
use rota_model::view::{JobView, NodeView};
use rota_protocol::calls::{ListJobs, ListNodes, ListReservations};
use rota_protocol::{Failure, PAGE_ROWS, Pages};

use crate::auth::Visitor;

/// The jobs that `query` picks, newest first.
pub(crate) async fn all_jobs(visitor: &Visitor, query: ListJobs) -> Result<Vec<JobView>, Failure> {
    let mut jobs = Pages::<JobView>::default();
    while jobs.has_more() {
        let before = jobs.rows().last().map(|job| job.id);
        jobs.add(visitor.call(ListJobs { before, limit: PAGE_ROWS, ..query.clone() }).await?);
    }
    Ok(jobs.into_rows())
}

/// Every node, by name.
pub(crate) async fn all_nodes(visitor: &Visitor) -> Result<Vec<NodeView>, Failure> {
    let mut nodes = Pages::<NodeView>::default();
    while nodes.has_more() {
        let after = nodes.rows().last().map(|node| node.name.clone());
        nodes.add(visitor.call(ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
    }
    Ok(nodes.into_rows())
}

/// The reservations that are planned or active, by id.
pub(crate) async fn live_reservations(visitor: &Visitor) -> Result<Vec<ReservationView>, Failure> {
    reservations(visitor, false).await
}

/// The same, with those that are over.
pub(crate) async fn all_reservations(visitor: &Visitor) -> Result<Vec<ReservationView>, Failure> {
    reservations(visitor, true).await
}

async fn reservations(visitor: &Visitor, all: bool) -> Result<Vec<ReservationView>, Failure> {
    let mut views = Pages::<ReservationView>::default();
    while views.has_more() {
        let after = views.rows().last().and_then(|view| view.id);
        views.add(visitor.call(ListReservations { after, limit: PAGE_ROWS, all }).await?);
    }
    Ok(views.into_rows())
}
