//! `rota usage`.

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rota_client::Client;
use rota_model::units::Span;
use rota_model::usage::UsageKey;
use rota_model::{Invalid, Name, Timestamp, invalid};
use rota_protocol::calls::{self, GetStatus, UsageRow};
use rota_submit::parse_time;

use crate::output::{self, Format, csv_cell};

/// The fields of a [`UsageRow`] after its month, for the header of a CSV that has no rows.
const CSV_COLUMNS: [&str; 8] = [
    "user",
    "pool",
    "tasks",
    "cpu_requested_s",
    "cpu_used_s",
    "memory_requested_mib_s",
    "memory_used_mib_s",
    "gpu_requested_s",
];

// The arguments of `rota usage`.
#[derive(clap::Args)]
pub(crate) struct Usage {
    /// The period's length, back from its end
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: Span,
    /// The period's start
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "since")]
    from: Option<Timestamp>,
    /// The period's end [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Timestamp>,
    /// One month as the period, such as 2027-03
    #[arg(long, value_parser = first_day, conflicts_with_all = ["since", "from", "to"])]
    month: Option<Date>,
    /// What each row is for: any of user, pool and month
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "user,pool")]
    by: Vec<UsageKey>,
    /// Only this user's jobs
    #[arg(long)]
    user: Option<Name>,
    /// Only in this pool, and those below it
    #[arg(long)]
    pool: Option<Name>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

fn first_day(month: &str) -> Result<Date, Invalid> {
    format!("{}-01", month.trim()).parse().map_err(|_| invalid!("write a month such as 2027-03"))
}

impl Usage {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let zone = TimeZone::system();
        let (from, to) = self.period(&zone)?;
        let tz = zone.iana_name().map(str::to_owned);
        let is_monthly = self.by.contains(&UsageKey::Month);
        if is_monthly && tz.is_none() {
            output::note("this machine's time zone has no name, so months are those of UTC");
        }
        let by = self.by.clone();
        let call = calls::Usage {
            from,
            to,
            by,
            tz: tz.filter(|_| is_monthly),
            user: self.user,
            pool: self.pool,
        };

        let mut client = Client::from_env()?;
        let rows = client.call(call).await?;
        if let Some(since) = client.call(GetStatus {}).await?.manager.usage_since
            && from < since
        {
            output::note(format_args!(
                "use before {} is missing, since an earlier release dropped those jobs",
                output::local_time(since)
            ));
        }
        if self.csv {
            return output::bytes(&to_csv(rows, is_monthly)?);
        }
        self.format.print(&rows, |rows| to_table(rows, &self.by))
    }

    fn period(&self, zone: &TimeZone) -> anyhow::Result<(Timestamp, Timestamp)> {
        if let Some(day) = self.month {
            let start = day.to_zoned_datetime(zone.clone())?;
            let end = day.checked_add(1.month())?.to_zoned_datetime(zone.clone())?;
            return Ok((start.timestamp().into(), end.timestamp().into()));
        }
        let to = self.to.unwrap_or_else(output::now);
        Ok((self.from.unwrap_or(to.before(self.since.0)), to))
    }
}

fn to_table(rows: &[UsageRow], by: &[UsageKey]) -> String {
    let keys = [UsageKey::Month, UsageKey::User, UsageKey::Pool];
    let keys = Vec::from_iter(keys.into_iter().filter(|key| by.contains(key)));
    let mut header = Vec::from_iter(keys.iter().map(|key| key.to_string().to_uppercase()));
    header.extend(
        ["TASKS", "CPU HOURS", "USED", "GIB HOURS", "USED", "GPU HOURS"].map(str::to_owned),
    );
    output::in_columns([header].into_iter().chain(rows.iter().map(|usage| row(usage, &keys))))
}

fn row(usage: &UsageRow, keys: &[UsageKey]) -> Vec<String> {
    let hours = |seconds: f64| format!("{:.2}", seconds / 3600.0);
    let used = |used: f64, asked: f64| {
        output::or_dash((asked > 0.0).then(|| format!("{:.0}%", 100.0 * used / asked)))
    };
    let names = keys.iter().map(|key| match key {
        UsageKey::Month => output::or_dash(usage.month.as_ref()),
        UsageKey::User => usage.user.to_string(),
        UsageKey::Pool => usage.pool.to_string(),
    });
    let sums = [
        usage.tasks.to_string(),
        hours(usage.cpu_requested_s),
        used(usage.cpu_used_s, usage.cpu_requested_s),
        hours(usage.memory_requested_mib_s / 1024.0),
        used(usage.memory_used_mib_s, usage.memory_requested_mib_s),
        hours(usage.gpu_requested_s),
    ];
    names.chain(sums).collect()
}

fn to_csv(rows: Vec<UsageRow>, is_monthly: bool) -> anyhow::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    // The writer makes its own header only from a first row.
    if rows.is_empty() {
        let month = is_monthly.then_some("month");
        csv.write_record(month.into_iter().chain(CSV_COLUMNS))?;
    }
    for row in rows {
        csv.serialize(UsageRow { user: csv_cell(&row.user), pool: csv_cell(&row.pool), ..row })?;
    }
    Ok(csv.into_inner()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_csv_with_no_rows_has_the_same_header() {
        for is_monthly in [false, true] {
            let text = |rows| String::from_utf8(to_csv(rows, is_monthly).unwrap()).unwrap();
            let month = is_monthly.then(|| "2027-03".to_owned());
            let with_a_row = text(vec![UsageRow { month, ..UsageRow::default() }]);
            let header = with_a_row.lines().next().unwrap();
            assert_eq!(text(Vec::new()), format!("{header}\n"));
        }
    }
}
