use maud::html;
use rota_model::view::ResourcesView;
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListPools};

use super::{Page, Visit, percent, stretch};

pub(super) async fn show(Visit { visitor, .. }: &Visit, (): ()) -> Result<Page, Failure> {
    let (pools, capacity) =
        (visitor.call(ListPools {}).await?, visitor.call(GetStatus {}).await?.capacity.amount());
    // In thousandths of the cluster, by the resource of which that is most.
    let dominant = |part: &ResourcesView| {
        let parts = part.amount().to_array().into_iter().zip(capacity.to_array());
        parts.map(|(part, all)| (10.0 * percent(part as f64, all as f64)) as i64).max().unwrap_or(0)
    };
    let body = html! {
        div #pools data-live { .card.scroll { table {
            tr { th { "Pool" } th { "Weight" } th { "Use against share" } th { "Uses" } th { "Share" } th { "Wants" } }
            @for pool in &pools {
                tr {
                    td style={ "padding-left:" (pool.name.matches('.').count()) "rem" } { (pool.name.rsplit('.').next().unwrap_or("")) }
                    td { (pool.weight) }
                    td { .track { (stretch(0, dominant(&pool.used), &(0..1000), "running")) (stretch(dominant(&pool.share), dominant(&pool.share), &(0..1000), "share")) } }
                    td { (pool.used.amount()) } td { (pool.share.amount().rounded()) } td { (pool.demand.amount()) }
                }
            }
        } } }
        @if pools.len() == 1 { p.empty { "With one pool, users share the cluster equally. Add " code { "[pools.NAME]" } " to the configuration, and run " code { "rota config reload" } "." } }
    };
    Ok(Page::Show("Pools".to_owned(), body))
}
