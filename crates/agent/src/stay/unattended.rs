//! Dealing with the keeper while the agent has no manager.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use rota_protocol::Document;
use rota_protocol::agent::{Held, Order, StopCause};
use tokio::time::Instant;

use crate::keeper_link::{self, FromKeeper, Greeting, ToKeeper};

const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// How long killed processes may take to go.
const KILL_TIME: Duration = Duration::from_secs(5);

/// Gives the keeper an order for each process that it holds, and returns those processes.
pub(super) async fn visit_keeper(
    folder: &Path,
    greeting: &Document<Greeting>,
    order_for: impl Fn(&Held) -> Option<Order>,
) -> anyhow::Result<Vec<Held>> {
    let mut keeper = keeper_link::connect(folder, None).await.context("no keeper")?.wire;
    keeper.writer.send(&ToKeeper::Greet(greeting.clone())).await?;
    let held = loop {
        match keeper.reader.receive().await? {
            FromKeeper::Holding(_, held) => break held.read()?,
            FromKeeper::Fenced => bail!("the keeper has served a newer manager"),
            _ => {}
        }
    };
    for order in held.iter().filter_map(order_for) {
        keeper.writer.send(&ToKeeper::Order(order)).await?;
    }
    Ok(held)
}

/// Ends all that the keeper runs and has it forget the results, so that it leaves too. The manager
/// runs those tasks again once it has given the node up.
pub(crate) async fn clear_keeper(
    folder: &Path,
    greeting: &Document<Greeting>,
    grace: Duration,
) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let cause = if began.elapsed() < grace { StopCause::Preempted } else { StopCause::Stale };
        let end = |held: &Held| match held.exit {
            None => Some(Order::Stop(held.tag.process, cause)),
            Some(_) => Some(Order::Forget(vec![held.tag.process])),
        };
        if visit_keeper(folder, greeting, end).await?.is_empty() {
            return Ok(());
        }
        if began.elapsed() > grace.saturating_add(KILL_TIME) {
            bail!("some of the node's tasks could not be killed");
        }
        tokio::time::sleep(LOOK_PERIOD).await;
    }
}
