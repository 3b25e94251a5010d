//! What each pool or user was granted over days and weeks. It is read from the store, so a restart
//! does not change it.

use std::collections::BTreeMap;

use jiff::ToSpan;
use maud::{Markup, html};
use rota_model::units::MIB_PER_GIB;
use rota_model::{Name, Timestamp};
use rota_protocol::calls::{UsageOverTime, UsageRow};
use rota_protocol::{Failure, failure};
use serde::{Deserialize, Serialize};

use super::kit::form::select;
use super::kit::parts::{card, meter, percent};
use super::kit::plot::{Series, figure, stacked_plot};
use super::kit::table::{Paged, Row, table};
use super::kit::{Answer, Page, Request, Viewer, address};

const PERIODS: [(&str, &str); 4] =
    [("1", "24 hours"), ("7", "7 days"), ("28", "4 weeks"), ("91", "13 weeks")];
const MOST_DAYS: i64 = 400;
const HOURS_PER_DAY: i64 = 24;
const SECONDS_PER_HOUR: f64 = 3600.0;
/// The style sheet has a colour for this many series, and one for all the rest.
const NAMED_SERIES: usize = 7;
const ROWS: usize = 50;

/// What is plotted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
struct Selection {
    days: i64,
    by: Grouping,
    of: Resource,
    page: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Grouping {
    Pool,
    User,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Resource {
    Cpus,
    Gpus,
    Memory,
}

/// One pool's or user's hours.
struct Account {
    name: Name,
    /// What it was granted in each span.
    granted: Vec<f64>,
    total: f64,
    /// What it was measured to use.
    used: Option<f64>,
}

pub(super) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let selection: Selection = request.read()?;
    let edges = edges(viewer, selection.days)
        .ok_or_else(|| failure!(Invalid, "usage is shown for 1 to {MOST_DAYS} days"))?;
    let spans = viewer.call(UsageOverTime { edges: edges.clone() }).await?;
    let accounts = accounts(&spans, &selection);

    let each = if selection.days == 1 { "hour" } else { "day" };
    let title = format!("{} granted each {each}", selection.of.unit());
    let body = html! {
        (selection.form())
        @if accounts.is_empty() {
            p.empty { "None was granted in this time." }
        } @else {
            (card("plot", &title, stacked_plot(viewer, &title, &edges, &series(&accounts))))
            (card("totals", "In all", totals(&accounts, &selection)))
        }
    };
    Ok(Page::still("Usage", body).into())
}

/// The viewer's midnights, or for one day whole hours, up to the next.
fn edges(viewer: &Viewer, days: i64) -> Option<Vec<Timestamp>> {
    let now = viewer.local(viewer.now());
    let (latest, step, count) = match days {
        1 => {
            let hour = now.with().minute(0).second(0).subsec_nanosecond(0).build();
            (hour.ok()?, 1.hour(), HOURS_PER_DAY)
        }
        2..=MOST_DAYS => (now.start_of_day().ok()?, 1.day(), days),
        _ => return None,
    };
    let edge = |steps: i64| Some(latest.checked_add(step * steps).ok()?.timestamp().into());
    (1 - count..=1).map(edge).collect()
}

/// Those that were granted any, the largest first.
fn accounts(spans: &[Vec<UsageRow>], selection: &Selection) -> Vec<Account> {
    let mut by_name = BTreeMap::new();
    for (span, rows) in spans.iter().enumerate() {
        for row in rows {
            let name = selection.by.name_in(row);
            let account = by_name.entry(name).or_insert_with(|| Account {
                name: name.clone(),
                granted: vec![0.0; spans.len()],
                total: 0.0,
                used: None,
            });
            let (granted_s, used_s) = selection.of.seconds_in(row);
            account.granted[span] += granted_s / SECONDS_PER_HOUR;
            account.total += granted_s / SECONDS_PER_HOUR;
            account.used =
                used_s.map(|used_s| account.used.unwrap_or(0.0) + used_s / SECONDS_PER_HOUR);
        }
    }
    let mut accounts: Vec<_> =
        by_name.into_values().filter(|account| account.total > 0.0).collect();
    accounts.sort_by(|first, second| second.total.total_cmp(&first.total));
    accounts
}

fn series(accounts: &[Account]) -> Vec<Series> {
    let (largest, rest) = accounts.split_at(accounts.len().min(NAMED_SERIES));
    let own = |account: &Account| Series {
        name: account.name.to_string(),
        values: account.granted.clone(),
    };
    let mut series: Vec<_> = largest.iter().map(own).collect();
    if let Some(one) = rest.first() {
        let sum = |span| rest.iter().map(|account| account.granted[span]).sum();
        let values = (0..one.granted.len()).map(sum).collect();
        series.push(Series { name: format!("{} more", rest.len()), values });
    }
    series
}

fn totals(accounts: &[Account], selection: &Selection) -> Markup {
    let all: f64 = accounts.iter().map(|account| account.total).sum();
    let by = selection.by.name();
    let row = |account: &Account| {
        let part = percent(account.total, all);
        let cells = [
            html! { a.name href=(address("/jobs", [(by, &account.name)])) { (account.name) } },
            html! { (figure(account.total)) },
            meter(part, html! { small { (format!("{part:.0}%")) } }),
            html! { (account.used.map_or("not measured".to_owned(), figure)) },
        ];
        Row { id: format!("usage-{}", account.name), cells }
    };
    let paged = Paged::of(accounts, selection.page, ROWS);
    let unit = selection.of.unit();
    let headings = ["Name", &format!("{unit} granted"), "Part of all", &format!("{unit} used")];
    html! {
        (table("Usage in all", headings, paged.rows.iter().map(row)))
        (paged.links("rows", |page| address("/usage", Selection { page: Some(page), ..*selection })))
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self { days: 28, by: Grouping::Pool, of: Resource::Cpus, page: None }
    }
}

impl Selection {
    fn form(&self) -> Markup {
        let resources = [Resource::Cpus, Resource::Gpus, Resource::Memory];
        html! {
            form.filters {
                (select("Of", "of", self.of.name(), resources.map(|of| (of.name(), of.unit()))))
                (select("By", "by", self.by.name(), [("pool", "pool"), ("user", "user")]))
                (select("Over", "days", &self.days.to_string(), PERIODS))
                button { "Show" }
            }
        }
    }
}

impl Grouping {
    fn name(self) -> &'static str {
        match self {
            Self::Pool => "pool",
            Self::User => "user",
        }
    }

    fn name_in(self, row: &UsageRow) -> &Name {
        match self {
            Self::Pool => &row.pool,
            Self::User => &row.user,
        }
    }
}

impl Resource {
    fn name(self) -> &'static str {
        match self {
            Self::Cpus => "cpus",
            Self::Gpus => "gpus",
            Self::Memory => "memory",
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Cpus => "CPU hours",
            Self::Gpus => "GPU hours",
            Self::Memory => "GiB hours",
        }
    }

    /// What a row was granted, and what it used if that is measured.
    fn seconds_in(self, row: &UsageRow) -> (f64, Option<f64>) {
        let in_gib = |mib_s| mib_s / MIB_PER_GIB as f64;
        match self {
            Self::Cpus => (row.cpu_requested_s, Some(row.cpu_used_s)),
            Self::Gpus => (row.gpu_requested_s, None),
            Self::Memory => {
                (in_gib(row.memory_requested_mib_s), Some(in_gib(row.memory_used_mib_s)))
            }
        }
    }
}
