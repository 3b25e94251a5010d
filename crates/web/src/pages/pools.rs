//! The pools, each with its use drawn against its share.

use std::ops::Range;

use maud::{Markup, html};
use rota_model::Amount;
use rota_model::view::PoolView;
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListPools};

use super::page::{Page, PageRequest};
use super::parts::{bar, headings, percent};

const WHOLE_CLUSTER_PERMILLE: Range<i64> = 0..1000;

pub(super) async fn show(request: PageRequest<()>) -> Result<Page, Failure> {
    let pools = request.visitor.call(ListPools {}).await?;
    let capacity = request.visitor.call(GetStatus {}).await?.capacity.amount();
    let body = html! {
        div #pools data-live {
            .card.scroll { table {
                tr { (headings(&["Pool", "Weight", "Use against share", "Uses", "Share", "Wants"])) }
                @for pool in &pools { (row(pool, capacity)) }
            } }
        }
        @if pools.len() == 1 {
            p.empty {
                "With one pool, users share the cluster equally. Add " code { "[pools.NAME]" }
                " to the configuration, and run " code { "rota config reload" } "."
            }
        }
    };
    Ok(Page::titled("Pools", body))
}

fn row(pool: &PoolView, capacity: Amount) -> Markup {
    let depth = pool.name.matches('.').count();
    let own_name = pool.name.rsplit('.').next().unwrap_or_default();
    let used = dominant_permille(pool.used.amount(), capacity);
    let share = dominant_permille(pool.share.amount(), capacity);
    html! {
        tr {
            td style={ "padding-left:" (depth) "rem" } { (own_name) }
            td { (pool.weight) }
            td { .track {
                (bar(0..used, &WHOLE_CLUSTER_PERMILLE, "running"))
                (bar(share..share, &WHOLE_CLUSTER_PERMILLE, "share"))
            } }
            td { (pool.used.amount()) }
            td { (pool.share.amount().rounded()) }
            td { (pool.demand.amount()) }
        }
    }
}

/// An amount in thousandths of the cluster, by the resource of which that is most.
fn dominant_permille(amount: Amount, capacity: Amount) -> i64 {
    let pairs = amount.to_array().into_iter().zip(capacity.to_array());
    pairs.map(|(part, all)| (10.0 * percent(part as f64, all as f64)) as i64).max().unwrap_or(0)
}
