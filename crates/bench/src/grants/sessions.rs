//! The frameworks. Each makes all its asks at once, and releases the grants as they come.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use rota_client::{Client, Event, SessionOptions};
use rota_model::ask::Ask;
use rota_protocol::Document;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};

use super::ledger::{Account, Ledger, Tally};
use super::workload::Workload;
use crate::manager::Manager;

/// Runs the sessions as Corona's benchmark does: messages are handed over, and never encoded.
pub(super) async fn in_process(manager: Manager, workload: Workload) -> anyhow::Result<Tally> {
    let ledger = RefCell::new(Ledger::new(workload));
    let places = workload.places();
    let shapes = Document::new(&workload.shapes());
    let session = async |number| {
        let start = Start { pool: Some(workload.pool_of(number)), ..Start::default() };
        let attach =
            Attach { handle: uuid::Uuid::new_v4(), start: Some(start), holding: Vec::new() };
        let (link, mut pushes) = manager.attach(attach).await?;
        let mut account = Account::new(&ledger, workload);
        loop {
            match pushes.recv().await.context("the session vanished")? {
                ToFramework::Attached { .. } => link.deliver(FromFramework::Ask {
                    asks: (0..workload.asks.into()).map(|id| numbered_ask(workload, id)).collect(),
                    shapes: shapes.clone(),
                    places: places.clone(),
                }),
                ToFramework::Granted(grants) => {
                    for grant in &grants {
                        let number = workload.number_of(grant.ask);
                        account.record_grant(number, &grant.node, grant.locality)?;
                    }
                    account.release_due(|numbers| {
                        let asks = numbers.into_iter().map(|number| workload.id_of(number));
                        link.deliver(FromFramework::Release(asks.collect()));
                    });
                    if account.is_complete() {
                        link.deliver(FromFramework::End { succeeded: true });
                    }
                }
                ToFramework::Closed(None) => return Ok(()),
                other => bail!("the session was told {other:?}"),
            }
        }
    };
    let seconds = run_all(workload, &session).await?;
    Ok(ledger.into_inner().into_tally(seconds))
}

fn numbered_ask(workload: Workload, number: u64) -> Ask {
    let places = workload.preferred(number).collect();
    let id = workload.id_of(number);
    let mut ask = Ask { id, shape: workload.shape_of(number), places, preferred: 0 };
    // All of its places are preferred, and none is excluded.
    ask.preferred = ask.places.len() as u32;
    ask
}

/// Runs the sessions as any framework does: through `rota-client` and the manager's socket.
pub(super) async fn over_sockets(socket: PathBuf, workload: Workload) -> anyhow::Result<Tally> {
    let ledger = RefCell::new(Ledger::new(workload));
    let places = workload.places();
    let client = Client::at(Endpoint::Local(socket));
    let ask_by_shape: Vec<_> = workload.shapes().into_iter().map(rota_client::Ask::new).collect();
    let session = async |number| {
        let options =
            SessionOptions { pool: Some(workload.pool_of(number)), ..SessionOptions::default() };
        let mut session = client.start_session(options).await?;
        let mut account = Account::new(&ledger, workload);
        session.ask((0..workload.asks.into()).map(|id| {
            let preferred = workload.preferred(id).map(|node| places[node as usize].clone());
            ask_by_shape[workload.shape_of(id) as usize].clone().prefer(preferred)
        }));
        while !account.is_complete() {
            let Event::Granted(grant) = session.next().await? else {
                bail!("the session lost a grant")
            };
            account.record_grant(grant.ask, &grant.node, grant.locality)?;
            account.release_due(|asks| session.release(asks));
        }
        Ok(session.end().await?)
    };
    let seconds = run_all(workload, &session).await?;
    Ok(ledger.into_inner().into_tally(seconds))
}

/// Runs every session on this thread, and returns the seconds until the last has ended. Each
/// begins after a random pause of up to a millisecond for each session that there is.
async fn run_all<F: Future<Output = anyhow::Result<()>>>(
    workload: Workload,
    session: impl Fn(u32) -> F,
) -> anyhow::Result<f64> {
    let began = Instant::now();
    let running = FuturesUnordered::new();
    for number in 0..workload.sessions {
        let pause = Duration::from_millis(fastrand::u64(..u64::from(workload.sessions)));
        let session = session(number);
        running.push(async move {
            if !workload.no_sleep {
                tokio::time::sleep(pause).await;
            }
            session.await
        });
    }
    running.try_collect::<()>().await?;
    Ok(began.elapsed().as_secs_f64())
}
