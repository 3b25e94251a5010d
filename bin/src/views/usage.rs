//! `rota usage`.

use rota_client::Client;
use rota_model::Timestamp;
use rota_model::units::Span;
use rota_protocol::calls::{self, UsageRow};
use rota_submit::parse_time;

use crate::output::{self, Format, csv_cell, table};

/// The arguments of `rota usage`.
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
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

impl Usage {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let to = self.to.unwrap_or_else(output::now);
        let from = self.from.unwrap_or(to.before(self.since.0));
        let rows = Client::from_env()?.call(calls::Usage { from, to }).await?;
        if self.csv {
            return output::bytes(&to_csv(rows)?);
        }
        let header =
            ["USER", "POOL", "TASKS", "CPU HOURS", "USED", "GIB HOURS", "USED", "GPU HOURS"];
        self.format.print(&rows, |rows| table(header, rows.iter().map(row)))
    }
}

fn row(usage: &UsageRow) -> [String; 8] {
    let hours = |seconds: f64| format!("{:.2}", seconds / 3600.0);
    let used = |used: f64, asked: f64| {
        output::or_dash((asked > 0.0).then(|| format!("{:.0}%", 100.0 * used / asked)))
    };
    [
        usage.user.to_string(),
        usage.pool.to_string(),
        usage.tasks.to_string(),
        hours(usage.cpu_requested_s),
        used(usage.cpu_used_s, usage.cpu_requested_s),
        hours(usage.memory_requested_mib_s / 1024.0),
        used(usage.memory_used_mib_s, usage.memory_requested_mib_s),
        hours(usage.gpu_requested_s),
    ]
}

fn to_csv(rows: Vec<UsageRow>) -> anyhow::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    for row in rows {
        csv.serialize(UsageRow { user: csv_cell(&row.user), pool: csv_cell(&row.pool), ..row })?;
    }
    Ok(csv.into_inner()?)
}
