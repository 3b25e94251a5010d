//! The tree of pools and their users, each with its use drawn against its share.

use maud::{Markup, html};
use rota_model::Amount;
use rota_model::view::{PoolUserView, PoolView, ResourcesView};
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListPools};
use serde::Deserialize;

use super::kit::parts::{card, dominant_percent};
use super::kit::table::{Paged, Row, table};
use super::kit::{Answer, Page, Request, address};

const ROWS: usize = 100;
const HEADINGS: [&str; 6] =
    ["Pool or user", "Weight", "Use against share", "Uses", "Share", "Wants"];

#[derive(Deserialize)]
struct Selection {
    page: Option<usize>,
}

/// A pool, or one of the users in it.
type Entry<'a> = (&'a PoolView, Option<&'a PoolUserView>);

pub(super) async fn show(request: &Request) -> Result<Answer, Failure> {
    let Selection { page } = request.read()?;
    let mut pools = request.viewer.call(ListPools {}).await?;
    let capacity = request.viewer.call(GetStatus {}).await?.capacity.amount();
    // By whole names, `a-b` would come between `a` and `a.x`.
    pools.sort_by(|first, second| first.name.split('.').cmp(second.name.split('.')));
    let mut entries: Vec<Entry<'_>> = Vec::new();
    for pool in &pools {
        entries.push((pool, None));
        entries.extend(pool.users.iter().map(|user| (pool, Some(user))));
    }

    let paged = Paged::of(&entries, page, ROWS);
    let rows = paged.rows.iter().map(|&(pool, user)| match user {
        None => pool_row(pool, capacity),
        Some(user) => user_row(pool, user, capacity),
    });
    let shares = html! {
        p { small {
            "A bar is the part of the cluster that is in use, and the mark is the fair share now. "
            "Both go by the resource of which they are most."
        } }
        (table("Pools and their users", HEADINGS, rows))
        (paged.links("rows", |page| address("/pools", [("page", page)])))
    };
    let body = html! {
        (card("pools", "Shares", shares))
        @if pools.len() == 1 && request.viewer.is_admin() {
            p.empty {
                "With one pool, users share the cluster equally. Add " code { "[pools.NAME]" }
                " to the configuration, and run " code { "rota config reload" } "."
            }
        }
    };
    Ok(Page::live("Pools", body).having_read(entries.len()).into())
}

fn pool_row(pool: &PoolView, capacity: Amount) -> Row<6> {
    let jobs = address("/jobs", [("pool", &pool.name)]);
    let cells = [
        indented(depth(pool), html! { a href=(jobs) { b { (pool.name) } } }),
        html! { (pool.weight) },
        use_against_share(&pool.used, &pool.share, capacity),
        html! { (pool.used.amount()) },
        html! { (pool.share.amount().rounded()) },
        html! { (pool.demand.amount()) },
    ];
    Row { id: format!("pool-{}", pool.name), cells }
}

fn user_row(pool: &PoolView, user: &PoolUserView, capacity: Amount) -> Row<6> {
    let jobs = address("/jobs", [("pool", &pool.name), ("user", &user.name)]);
    let cells = [
        indented(depth(pool) + 1, html! { small { "user " } a href=(jobs) { (user.name) } }),
        html! { (user.weight) },
        use_against_share(&user.used, &user.share, capacity),
        html! { (user.used.amount()) },
        html! { (user.share.amount().rounded()) },
        html! {},
    ];
    Row { id: format!("user-{}/{}", pool.name, user.name), cells }
}

fn depth(pool: &PoolView) -> usize {
    pool.name.matches('.').count()
}

fn indented(depth: usize, name: Markup) -> Markup {
    html! { .name style={ "margin-left:" (depth) "rem" } { (name) } }
}

fn use_against_share(used: &ResourcesView, share: &ResourcesView, capacity: Amount) -> Markup {
    let used = dominant_percent(used.amount(), capacity);
    let share = dominant_percent(share.amount(), capacity);
    html! {
        .meter {
            .track {
                i.running style=(format!("width:{used:.1}%")) {}
                i.share style=(format!("left:{share:.1}%")) {}
            }
            small { (format!("{used:.0}% against {share:.0}%")) }
        }
    }
}
