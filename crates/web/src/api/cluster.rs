//! The operations on nodes, pools and the cluster as a whole. A handler's comment is its summary in
//! the document.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{Bytes, Path, Query};
use rota_model::provider::ProviderView;
use rota_model::view::{NodeView, PoolView};
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::calls::{
    ChangeNode, Events, GetStatus, ListNodes, ListPools, ListProviders, NodeChange, Status, Usage,
    UsageRow,
};
use rota_protocol::failure;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::answer::{Answer, Json, Raw};
use super::input::rows;
use crate::auth::Visitor;
use crate::problem::Problem;

/// A stream of events sends something at least this often.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(15);

/// As `rota status`
#[utoipa::path(get, path = "/api/v1/status")]
pub(super) async fn show_status(visitor: Visitor) -> Answer<Status> {
    Ok(Json(visitor.call(GetStatus {}).await?))
}

/// The query of a listing of nodes.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct NodePage {
    /// For the next page, the last name of this one.
    #[param(value_type = Option<String>)]
    after: Option<Name>,
    #[param(maximum = 65535)]
    limit: Option<u16>,
}

/// List nodes, by name
#[utoipa::path(get, path = "/api/v1/nodes", params(NodePage))]
pub(super) async fn list_nodes(visitor: Visitor, page: Query<NodePage>) -> Answer<Vec<NodeView>> {
    let NodePage { after, limit } = page.into_inner();
    Ok(Json(visitor.call(ListNodes { after, limit: rows(limit), only: None }).await?))
}

/// Show a node
#[utoipa::path(get, path = "/api/v1/nodes/{name}", params(("name" = String, Path)))]
pub(super) async fn show_node(visitor: Visitor, name: Path<Name>) -> Answer<NodeView> {
    view_of(&visitor, &name).await
}

/// The query that says why a node is taken out of use.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Why {
    reason: Option<String>,
}

/// As `rota node drain`
#[utoipa::path(post, path = "/api/v1/nodes/{name}/drain", params(("name" = String, Path), Why))]
pub(super) async fn drain_node(
    visitor: Visitor,
    name: Path<Name>,
    why: Query<Why>,
) -> Answer<NodeView> {
    change_node(&visitor, &name, NodeChange::Drain { reason: why.into_inner().reason }).await
}

/// As `rota node resume`
#[utoipa::path(post, path = "/api/v1/nodes/{name}/resume", params(("name" = String, Path)))]
pub(super) async fn resume_node(visitor: Visitor, name: Path<Name>) -> Answer<NodeView> {
    change_node(&visitor, &name, NodeChange::Resume).await
}

/// As `rota node ban`
#[utoipa::path(post, path = "/api/v1/nodes/{name}/ban", params(("name" = String, Path), Why))]
pub(super) async fn ban_node(
    visitor: Visitor,
    name: Path<Name>,
    why: Query<Why>,
) -> Answer<NodeView> {
    change_node(&visitor, &name, NodeChange::Ban { reason: why.into_inner().reason }).await
}

/// As `rota providers`
#[utoipa::path(get, path = "/api/v1/providers")]
pub(super) async fn list_providers(visitor: Visitor) -> Answer<Vec<ProviderView>> {
    Ok(Json(visitor.call(ListProviders {}).await?))
}

async fn change_node(visitor: &Visitor, name: &Name, change: NodeChange) -> Answer<NodeView> {
    visitor.call(ChangeNode { node: name.clone(), change }).await?;
    view_of(visitor, name).await
}

async fn view_of(visitor: &Visitor, name: &Name) -> Answer<NodeView> {
    let found = visitor.call(ListNodes { only: Some(name.clone()), limit: 1, after: None }).await?;
    match found.into_iter().next() {
        Some(node) => Ok(Json(node)),
        None => Err(failure!(NotFound, "there is no node {name:?}").into()),
    }
}

/// List pools
#[utoipa::path(get, path = "/api/v1/pools")]
pub(super) async fn list_pools(visitor: Visitor) -> Answer<Vec<PoolView>> {
    Ok(Json(visitor.call(ListPools {}).await?))
}

/// Show a pool
#[utoipa::path(get, path = "/api/v1/pools/{name}", params(("name" = String, Path)))]
pub(super) async fn show_pool(visitor: Visitor, name: Path<Name>) -> Answer<PoolView> {
    let name = name.into_inner();
    let pools = visitor.call(ListPools {}).await?;
    match pools.into_iter().find(|pool| pool.name == name) {
        Some(pool) => Ok(Json(pool)),
        None => Err(failure!(NotFound, "there is no pool {name:?}").into()),
    }
}

/// The query that bounds a sum of usage.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Period {
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
    /// What each row is for: any of `user`, `pool` and `month`, joined by commas.
    #[param(pattern = "^(user|pool|month)(,(user|pool|month))*$")]
    by: Option<String>,
    /// The zone in which months begin. Without it, UTC.
    tz: Option<String>,
    #[param(value_type = Option<String>)]
    user: Option<Name>,
    #[param(value_type = Option<String>)]
    pool: Option<Name>,
}

/// As `rota usage`
#[utoipa::path(get, path = "/api/v1/usage", params(Period))]
pub(super) async fn show_usage(visitor: Visitor, period: Query<Period>) -> Answer<Vec<UsageRow>> {
    let Period { from, to, by, tz, user, pool } = period.into_inner();
    let from = from.unwrap_or_default();
    let to = to.unwrap_or(Timestamp::NEVER);
    let keys = by.iter().flat_map(|keys| keys.split(','));
    let by = keys.map(str::parse).collect::<Result<_, _>>();
    let by = by.map_err(|error| failure!(Invalid, "`by` is not valid: {error}"))?;
    Ok(Json(visitor.call(Usage { from, to, by, tz, user, pool }).await?))
}

/// The query that keeps a stream of events to one job.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct EventFilter {
    #[param(value_type = Option<u64>)]
    job: Option<JobId>,
}

/// Follow events, as `rota events --json` prints them
#[utoipa::path(
    get,
    path = "/api/v1/events",
    params(EventFilter),
    responses((status = 200, description = "Done", content(("text/event-stream")))),
)]
pub(super) async fn follow_events(
    visitor: Visitor,
    filter: Query<EventFilter>,
) -> Result<Raw, Problem> {
    let now = visitor.call(Events::default()).await?.cursor;
    let call = Events { after: Some(now), job: filter.job, timeout: KEEP_ALIVE_PERIOD };
    let chunks = futures_util::stream::unfold(EventStream { visitor, call }, async |mut stream| {
        let chunk = stream.next_chunk().await?;
        Some((Ok::<_, Infallible>(chunk), stream))
    });
    Ok(Raw(HttpResponse::Ok().content_type("text/event-stream").streaming(chunks)))
}

/// Server-sent events for one visitor.
struct EventStream {
    visitor: Visitor,
    /// Asks for the events that have not been sent.
    call: Events,
}

impl EventStream {
    /// The stream ends when a call fails, or the visitor's credential is revoked.
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let page = self.visitor.call(self.call.clone()).await.ok()?;
        if self.visitor.is_revoked() {
            return None;
        }
        self.call.after = Some(page.cursor);
        let mut text = String::new();
        for event in &page.events {
            text.push_str(&format!("data: {}\n\n", json!(event)));
        }
        if page.missed {
            text.push_str("event: missed\ndata: {}\n\n");
        } else {
            // An empty comment keeps an idle connection alive.
            text.push_str(":\n\n");
        }
        Some(text.into())
    }
}
