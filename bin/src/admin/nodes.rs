//! `rota node`.

use rota_client::Client;
use rota_model::Name;
use rota_protocol::calls::{self, NodeChange};
use rota_submit::key_and_value;

use crate::example::example;
use crate::views::ShowNode;

/// The subcommands of `rota node`.
#[derive(clap::Subcommand)]
pub(crate) enum Node {
    /// Show its devices, its tasks and their use, and what it enforces and offers
    #[command(after_help = example!("node show gpu3"))]
    Show(ShowNode),
    /// Let its tasks finish, and give it no more
    #[command(after_help = example!("node drain gpu3 --reason 'new disk'"))]
    Drain {
        name: Name,
        /// Why, for `rota nodes` to show
        #[arg(long)]
        reason: Option<String>,
    },
    /// Undo a drain or a ban
    #[command(after_help = example!("node resume gpu3"))]
    Resume { name: Name },
    /// Requeue its tasks, and keep it out until it is resumed
    #[command(after_help = example!("node ban gpu3 --reason 'bad memory'"))]
    Ban {
        name: Name,
        /// Why, for `rota nodes` to show
        #[arg(long)]
        reason: Option<String>,
    },
    /// Set how many of its slots it may fill
    #[command(after_help = example!("node limit gpu3 map=4"))]
    Limit {
        name: Name,
        /// A type of slot, and how many of that type it may fill
        #[arg(value_name = "TYPE=N", value_parser = key_and_value::<u64>, required_unless_present = "reset")]
        limits: Vec<(Name, u64)>,
        /// Go back to the limits in the configuration
        #[arg(long, conflicts_with = "limits")]
        reset: bool,
    },
    /// Forget a node that is lost or banned
    #[command(after_help = example!("node remove gpu3"))]
    Remove { name: Name },
}

impl Node {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (node, change) = match self {
            Self::Show(show) => return show.run().await,
            Self::Drain { name, reason } => (name, NodeChange::Drain { reason }),
            Self::Resume { name } => (name, NodeChange::Resume),
            Self::Ban { name, reason } => (name, NodeChange::Ban { reason }),
            Self::Limit { name, limits, .. } => {
                (name, NodeChange::Limit(limits.into_iter().collect()))
            }
            Self::Remove { name } => (name, NodeChange::Remove),
        };
        Ok(Client::from_env()?.call(calls::ChangeNode { node, change }).await?)
    }
}
