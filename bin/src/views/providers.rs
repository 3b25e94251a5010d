//! `rota providers`.

use std::time::Duration;

use rota_client::Client;
use rota_model::provider::{ProviderView, StartView};
use rota_model::units::Span;
use rota_protocol::calls::ListProviders;

use crate::output::{self, Listing, or_dash, table};

// The arguments of `rota providers`.
#[derive(clap::Args)]
pub(crate) struct Providers {
    /// List each node that has been asked for, with its job or pod
    #[arg(long)]
    starts: bool,
    #[command(flatten)]
    listing: Listing,
}

impl Providers {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let fetch = async || Ok(client.call(ListProviders {}).await?);
        if self.starts {
            return self.listing.show(fetch, |providers| starts_table(providers)).await;
        }
        let header = ["NAME", "KIND", "SIZE", "NODES", "QUEUED", "MAX", "START TIME", "LAST ERROR"];
        self.listing.show(fetch, |providers| table(header, providers.iter().map(row))).await
    }
}

fn row(provider: &ProviderView) -> [String; 8] {
    let error = provider.last_error.as_ref().zip(provider.last_error_at);
    let error = error.map(|(error, time)| format!("{}: {error}", output::local_time(time)));
    let start_time = Duration::try_from_secs_f64(provider.start_time_s.ceil()).ok();
    [
        provider.name.to_string(),
        or_dash(provider.kind),
        provider.size.amount().to_string(),
        provider.nodes.to_string(),
        provider.queued.to_string(),
        provider.max_nodes.to_string(),
        or_dash(start_time.map(Span)),
        or_dash(error),
    ]
}

fn starts_table(providers: &[ProviderView]) -> String {
    let row = |start: &StartView| {
        [
            start.node.to_string(),
            start.state.to_string(),
            output::local_time(start.asked_at),
            or_dash(start.outer_id.as_ref()),
            or_dash(start.reason.as_ref()),
        ]
    };
    let starts = providers.iter().flat_map(|provider| &provider.starts);
    table(["NODE", "STATE", "ASKED", "OUTER ID", "REASON"], starts.map(row))
}
