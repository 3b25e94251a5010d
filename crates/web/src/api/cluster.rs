use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::web::Bytes;
use rota_model::view::NodeView;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::calls::{
    ChangeNode, Events, GetStatus, ListNodes, ListPools, NodeChange, Usage,
};
use rota_protocol::{Failure, failure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::PAGE;
use super::table::{Answer, Nothing, Request, Table};
use crate::auth::Visitor;

#[derive(Deserialize, JsonSchema)]
struct Named {
    name: Name,
}

#[derive(Deserialize, JsonSchema)]
struct NodePage {
    /// For the next page, the last name of this one.
    after: Option<Name>,
    limit: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
struct Period {
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

#[derive(Deserialize, JsonSchema)]
struct EventFilter {
    job: Option<JobId>,
}

struct EventStream(Visitor, Events);

pub(super) fn declare(api: &mut Table) {
    api.add(Method::GET, "/status", "As `rota status`", async |it: Request<Nothing>| {
        it.visitor.call(GetStatus {}).await
    });
    api.add(Method::GET, "/nodes", "List nodes, by name", async |it: Request<NodePage>| {
        it.visitor
            .call(ListNodes {
                after: it.parameters.after,
                limit: it.parameters.limit.map_or(PAGE, usize::from),
                only: None,
            })
            .await
    });
    api.add(Method::GET, "/nodes/{name}", "Show a node", async |it: Request<Named>| {
        node(&it.visitor, it.parameters.name).await
    });
    for (verb, change) in [
        ("drain", NodeChange::Drain { reason: None }),
        ("resume", NodeChange::Resume),
        ("ban", NodeChange::Ban { reason: None }),
    ] {
        api.add(
            Method::POST,
            &format!("/nodes/{{name}}/{verb}"),
            &format!("As `rota node {verb}`"),
            async move |it: Request<Named>| {
                it.visitor
                    .call(ChangeNode { node: it.parameters.name.clone(), change: change.clone() })
                    .await?;
                node(&it.visitor, it.parameters.name).await
            },
        );
    }
    api.add(Method::GET, "/pools", "List pools", async |it: Request<Nothing>| {
        it.visitor.call(ListPools {}).await
    });
    api.add(Method::GET, "/pools/{name}", "Show a pool", async |it: Request<Named>| {
        let (pools, name) = (it.visitor.call(ListPools {}).await?, it.parameters.name);
        pools
            .into_iter()
            .find(|pool| pool.name == name)
            .ok_or_else(|| failure!(NotFound, "there is no pool {name:?}"))
    });
    api.add(Method::GET, "/usage", "As `rota usage`", async |it: Request<Period>| {
        it.visitor
            .call(Usage {
                from: it.parameters.from.unwrap_or_default(),
                to: it.parameters.to.unwrap_or(Timestamp::NEVER),
            })
            .await
    });
    api.add(
        Method::GET,
        "/events",
        "Follow events, as `rota events --json` prints them",
        async |it: Request<EventFilter>| {
            let after = Some(it.visitor.call(Events::default()).await?.cursor);
            Ok(EventStream(
                it.visitor,
                Events { after, job: it.parameters.job, timeout: Duration::from_secs(15) },
            ))
        },
    );
}

async fn node(visitor: &Visitor, name: Name) -> Result<NodeView, Failure> {
    let found =
        visitor.call(ListNodes { only: Some(name.clone()), limit: 1, after: None }).await?.pop();
    found.ok_or_else(|| failure!(NotFound, "there is no node {name:?}"))
}

impl Answer for EventStream {
    fn content(_: &mut schemars::SchemaGenerator) -> serde_json::Value {
        serde_json::json!({ "text/event-stream": {} })
    }

    fn into_response(self) -> HttpResponse {
        let pages = futures_util::stream::unfold(self, async |Self(visitor, call)| {
            let page = visitor.call(call.clone()).await.ok().filter(|_| !visitor.is_revoked())?;
            let events =
                page.events.iter().map(|event| format!("data: {}\n\n", serde_json::json!(event)));
            // A comment keeps an idle connection alive.
            let text: String = events
                .chain([
                    if page.missed { "event: missed\ndata: {}\n\n" } else { ":\n\n" }.to_owned()
                ])
                .collect();
            Some((
                Ok::<_, std::convert::Infallible>(Bytes::from(text)),
                Self(visitor, Events { after: Some(page.cursor), ..call }),
            ))
        });
        HttpResponse::Ok().content_type("text/event-stream").streaming(pages)
    }
}
