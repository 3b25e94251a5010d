//! The calls that sum usage.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::ToSpan;
use jiff::tz::TimeZone;
use rota_model::usage::UsageKey;
use rota_model::{Name, Timestamp, limits};
use rota_protocol::calls::{Usage, UsageOverTime, UsageRow};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use crate::clock::zone_named;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToUsage;
use crate::request::request;

/// Nothing has run later than this from now, even by a node's fast clock.
const FURTHEST_AHEAD: Duration = Duration::from_secs(2 * 24 * 60 * 60);

impl Serve for Usage {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<UsageRow>, Failure> {
        let zone = self.tz.as_deref().map_or(Ok(TimeZone::UTC), zone_named)?;
        let from = self.from.max(Timestamp(0));
        let to = self.to.min(services.settings.clock.wall() + FURTHEST_AHEAD);
        if from >= to {
            return Ok(Vec::new());
        }
        let by = if self.by.is_empty() { &[UsageKey::User, UsageKey::Pool] } else { &self.by[..] };
        let is_monthly = by.contains(&UsageKey::Month);
        let mut edges = vec![from];
        if is_monthly {
            edges.extend(month_starts_after(from, &zone).take_while(|&start| start < to));
        }
        edges.push(to);
        let ask = |reply| ToUsage::Sum { edges: edges.clone(), may_be_old: false, reply };
        let periods = request(&services.usage, ask).await??;

        let mut rows = BTreeMap::new();
        for (start, period) in edges.iter().zip(periods) {
            let month =
                is_monthly.then(|| zone.to_datetime((*start).into()).strftime("%Y-%m").to_string());
            for row in period.into_iter().filter(|row| is_wanted(&self, row)) {
                let name_if = |key, name: &Name| {
                    if by.contains(&key) { name.clone() } else { Name::default() }
                };
                let user = name_if(UsageKey::User, &row.user);
                let pool = name_if(UsageKey::Pool, &row.pool);
                let total =
                    rows.entry((month.clone(), user.clone(), pool.clone())).or_insert(UsageRow {
                        month: month.clone(),
                        user,
                        pool,
                        ..UsageRow::default()
                    });
                add(total, &row);
            }
        }
        Ok(rows.into_values().collect())
    }
}

impl Serve for UsageOverTime {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<Vec<UsageRow>>, Failure> {
        let edges = self.edges;
        if !(2..=limits::USAGE_PERIODS + 1).contains(&edges.len()) || !edges.is_sorted() {
            let most = limits::USAGE_PERIODS;
            return Err(failure!(Invalid, "give the edges of 1 to {most} periods, in order"));
        }
        request(&services.usage, |reply| ToUsage::Sum { edges, may_be_old: true, reply }).await?
    }
}

/// Whether a row is of the user and pool that were asked for. A pool includes those below it.
fn is_wanted(query: &Usage, row: &UsageRow) -> bool {
    let is_within = |pool: &Name| {
        row.pool
            .strip_prefix(pool.as_str())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    query.user.as_ref().is_none_or(|user| *user == row.user)
        && query.pool.as_ref().is_none_or(is_within)
}

fn month_starts_after(time: Timestamp, zone: &TimeZone) -> impl Iterator<Item = Timestamp> {
    let first_days = zone.to_datetime(time.into()).date().first_of_month().series(1.month());
    first_days
        .skip(1)
        .map_while(|day| Some(day.to_zoned_datetime(zone.clone()).ok()?.timestamp().into()))
}

fn add(total: &mut UsageRow, row: &UsageRow) {
    total.tasks += row.tasks;
    total.cpu_requested_s += row.cpu_requested_s;
    total.cpu_used_s += row.cpu_used_s;
    total.memory_requested_mib_s += row.memory_requested_mib_s;
    total.memory_used_mib_s += row.memory_used_mib_s;
    total.gpu_requested_s += row.gpu_requested_s;
}
