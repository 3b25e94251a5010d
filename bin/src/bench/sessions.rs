//! The frameworks' side of `rota bench grants`. It keeps a ledger of its own, and fails unless every
//! ask is granted once and no node is ever over what it has.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use rota_client::{Client, Event, SessionOptions};
use rota_manager::{Cluster, FrameworkLink};
use rota_model::ask::{Ask, AskId, Locality, Shape};
use rota_model::{Amount, Name, Resources};
use rota_protocol::Document;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use serde::{Deserialize, Serialize};

pub(super) const OWNER: &str = "bench";
pub(super) const NODE: Amount = Amount::cpus(8).with_memory_mib(1024);
pub(super) const SLOTS: u64 = 8;
const RELEASE_BATCH: usize = 41;

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Workload {
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(6..=1_000_000))]
    pub(super) nodes: u32,
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sessions: u32,
    /// Asks in each session, of which 397 in 40,397 are reduces
    #[arg(long, value_name = "N", default_value_t = 40_397, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    asks: u32,
    /// Start all the sessions at once
    #[arg(long)]
    no_sleep: bool,
    /// Ask for this many different sizes of CPU and memory, and not for slots
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    shapes: Option<u32>,
    /// Spread the sessions over this many pools
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) pools: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) grants: u64,
    pub(super) node_local: u64,
    pub(super) seconds: f64,
}

/// A label. Nothing resolves or dials it.
pub(super) fn node_name(node: u32) -> Name {
    format!("192.168.{}.{}", node / 40, node % 40).into()
}

impl Workload {
    pub(super) fn pool_of(self, session: u32) -> Name {
        format!("pool{}", session % self.pools).into()
    }

    fn maps(self) -> u64 {
        u64::from(self.asks) - u64::from(self.asks) * 397 / 40_397
    }

    fn shapes(self) -> Vec<Shape> {
        let slot =
            |kind: &str| Resources { named: [(kind.into(), 1)].into(), ..Resources::default() };
        let size = |it: u64| {
            Amount { cpu_milli: 250 + it % 40 * 50, memory_mib: 32 + it / 40 * 10, gpu_milli: 0 }
                .into()
        };
        let resources = self.shapes.map_or(vec![slot("map"), slot("reduce")], |count| {
            (0..count.into()).map(size).collect()
        });
        resources.into_iter().map(|resources| Shape { resources, ..Shape::default() }).collect()
    }

    fn shape_of(self, ask: AskId) -> u32 {
        self.shapes.map_or(u32::from(ask >= self.maps()), |count| ask as u32 % count)
    }

    /// Map k prefers nodes k, k+1 and k+2.
    fn preferred(self, ask: AskId) -> impl Iterator<Item = u32> {
        (ask as u32..)
            .take(if ask < self.maps() { 3 } else { 0 })
            .map(move |node| node % self.nodes)
    }

    fn places(self) -> Vec<Name> {
        (0..self.nodes.min(self.asks + 2)).map(node_name).collect()
    }

    async fn run_all<F: Future<Output = anyhow::Result<()>>>(
        self,
        session: impl Fn(u32) -> F,
    ) -> anyhow::Result<f64> {
        let began = Instant::now();
        let delayed = |number| {
            let (pause, session) =
                (Duration::from_millis(fastrand::u64(..u64::from(self.sessions))), session(number));
            async move {
                if !self.no_sleep {
                    tokio::time::sleep(pause).await;
                }
                session.await
            }
        };
        (0..self.sessions)
            .map(delayed)
            .collect::<FuturesUnordered<_>>()
            .try_collect::<()>()
            .await?;
        Ok(began.elapsed().as_secs_f64())
    }
}

struct Ledger {
    /// What each shape takes of a node's two limited resources, and what each node has left of them.
    sizes: Vec<[i32; 2]>,
    left: Vec<[i32; 2]>,
    tally: Tally,
}

/// One session's part of the ledger.
struct Account<'a> {
    ledger: &'a RefCell<Ledger>,
    workload: Workload,
    granted: Vec<bool>,
    outstanding: u32,
    held: Vec<(AskId, usize)>,
}

impl Ledger {
    fn new(workload: Workload) -> RefCell<Self> {
        let parts = |amount: Amount| [amount.cpu_milli as i32, amount.memory_mib as i32];
        let (sizes, node) = match workload.shapes {
            Some(_) => (
                workload.shapes().iter().map(|it| parts(it.resources.amount)).collect(),
                parts(NODE),
            ),
            None => (vec![[1, 0], [0, 1]], [SLOTS as i32; 2]),
        };
        RefCell::new(Self {
            sizes,
            left: vec![node; workload.nodes as usize],
            tally: Tally::default(),
        })
    }

    fn change(&mut self, node: usize, shape: u32, sign: i32) -> bool {
        let (left, size) = (&mut self.left[node], self.sizes[shape as usize]);
        *left = [left[0] + sign * size[0], left[1] + sign * size[1]];
        left[0] >= 0 && left[1] >= 0
    }
}

impl<'a> Account<'a> {
    fn new(ledger: &'a RefCell<Ledger>, workload: Workload) -> Self {
        Self {
            ledger,
            workload,
            granted: vec![false; workload.asks as usize],
            outstanding: workload.asks,
            held: Vec::new(),
        }
    }

    fn take(&mut self, ask: AskId, name: &str, locality: Locality) -> anyhow::Result<()> {
        let (rack, place) = name["192.168.".len()..].split_once('.').context("an unknown node")?;
        let node = rack.parse::<usize>()? * 40 + place.parse::<usize>()?;
        let mut ledger = self.ledger.borrow_mut();
        ensure!(
            !std::mem::replace(&mut self.granted[ask as usize], true),
            "ask {ask} was granted twice"
        );
        ensure!(
            ledger.change(node, self.workload.shape_of(ask), -1),
            "node {name} is overcommitted"
        );
        ledger.tally.grants += 1;
        ledger.tally.node_local += u64::from(locality == Locality::Node);
        self.outstanding -= 1;
        self.held.push((ask, node));
        Ok(())
    }

    /// Whole batches, and at the end the rest. Where a share may be less than a batch, everything.
    fn release_due(&mut self, mut release: impl FnMut(Vec<AskId>)) {
        let may_keep =
            self.outstanding > 0 && self.workload.pools == 1 && self.workload.shapes.is_none();
        let due = self.held.len() - if may_keep { self.held.len() % RELEASE_BATCH } else { 0 };
        let mut ledger = self.ledger.borrow_mut();
        for batch in self.held[..due].chunks(RELEASE_BATCH) {
            batch
                .iter()
                .for_each(|&(ask, node)| _ = ledger.change(node, self.workload.shape_of(ask), 1));
            release(batch.iter().map(|&(ask, _)| ask).collect());
        }
        self.held.drain(..due);
    }
}

pub(super) async fn in_process(cluster: Arc<Cluster>, workload: Workload) -> anyhow::Result<Tally> {
    let (ledger, places, shapes) =
        (Ledger::new(workload), workload.places(), Document::new(&workload.shapes()));
    let session = async |number| {
        let start = Some(Start { pool: Some(workload.pool_of(number)), ..Start::default() });
        let attach = Attach { handle: uuid::Uuid::new_v4(), start, holding: Vec::new() };
        let (link, mut pushes) =
            FrameworkLink::attach(&cluster, cluster.caller(OWNER.into()), attach).await?;
        let mut account = Account::new(&ledger, workload);
        loop {
            match pushes.recv().await.context("the session vanished")? {
                ToFramework::Attached { .. } => {
                    let ask = |id| {
                        let mut ask = Ask {
                            id,
                            shape: workload.shape_of(id),
                            preferred: 0,
                            places: workload.preferred(id).collect(),
                        };
                        ask.preferred = ask.places.len() as u32;
                        ask
                    };
                    let asks = (0..workload.asks.into()).map(ask).collect();
                    link.deliver(FromFramework::Ask {
                        shapes: shapes.clone(),
                        places: places.clone(),
                        asks,
                    });
                }
                ToFramework::Granted(grants) => {
                    grants.iter().try_for_each(|it| account.take(it.ask, &it.node, it.locality))?;
                    account.release_due(|asks| link.deliver(FromFramework::Release(asks)));
                    if account.outstanding == 0 {
                        link.deliver(FromFramework::End { succeeded: true });
                    }
                }
                ToFramework::Closed(None) => return Ok(()),
                other => bail!("the session was told {other:?}"),
            }
        }
    };
    let seconds = workload.run_all(&session).await?;
    Ok(Tally { seconds, ..ledger.into_inner().tally })
}

pub(super) async fn over_sockets(socket: PathBuf, workload: Workload) -> anyhow::Result<Tally> {
    let (ledger, places, client) =
        (Ledger::new(workload), workload.places(), Client::at(Endpoint::Local(socket)));
    let kinds: Vec<_> = workload.shapes().into_iter().map(rota_client::Ask::new).collect();
    let session = async |number| {
        let options =
            SessionOptions { pool: Some(workload.pool_of(number)), ..SessionOptions::default() };
        let (mut session, mut account) =
            (client.start_session(options).await?, Account::new(&ledger, workload));
        session.ask((0..workload.asks.into()).map(|id| {
            let near = workload.preferred(id).map(|node| places[node as usize].clone());
            kinds[workload.shape_of(id) as usize].clone().prefer(near)
        }));
        while account.outstanding > 0 {
            let Event::Granted(grant) = session.next().await? else {
                bail!("the session lost a grant")
            };
            account.take(grant.ask, &grant.node, grant.locality)?;
            account.release_due(|asks| session.release(asks));
        }
        Ok(session.end().await?)
    };
    let seconds = workload.run_all(&session).await?;
    Ok(Tally { seconds, ..ledger.into_inner().tally })
}
