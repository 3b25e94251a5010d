//! The manager's queries. Each is answered on a task of its own, so that none delays a launch.

use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use rota_protocol::agent::{Answer, FromAgent, Order, Query};
use rota_protocol::{Document, Failure, failure};
use tokio::task::spawn_blocking;

use crate::gauge::Gauge;
use crate::keeper_link::ToKeeper;
use crate::logs::Logs;
use crate::outbox::Outbox;
use crate::tunnels::Tunnels;

/// What it takes to answer a query. Each query gets a copy.
#[derive(Clone)]
pub(crate) struct Answerer {
    pub(crate) logs: Logs,
    /// Where other nodes reach this one.
    pub(crate) address: Option<IpAddr>,
    pub(crate) tunnels: Tunnels,
    /// `None` if the keeper is too old to measure.
    pub(crate) gauge: Option<Gauge>,
    pub(crate) keeper: Outbox<ToKeeper>,
    pub(crate) manager: Outbox<FromAgent>,
}

impl Answerer {
    pub(crate) async fn answer(self, id: u64, query: Document<Query>) {
        let answer = self.read_and_work_out(query).await;
        self.manager.send(FromAgent::Answer(id, answer));
    }

    async fn read_and_work_out(&self, query: Document<Query>) -> Result<Document<Answer>, Failure> {
        match self.work_out(query.read()?).await {
            Ok(answer) => Ok(Document::new(&answer)),
            Err(error) => Err(failure!(Unavailable, "on its node: {error}")),
        }
    }

    async fn work_out(&self, query: Query) -> io::Result<Answer> {
        let logs = self.logs.clone();
        match query {
            Query::Input { log, data, change } => {
                let taken = spawn_blocking(move || logs.write_input(log, &data)).await?;
                if let Some(change) = change.filter(|_| taken.is_some()) {
                    self.keeper.send(ToKeeper::Order(Order::Input(Document::new(&(log, change)))));
                }
                Ok(Answer::Taken(taken))
            }
            Query::ReadLog { log, offset } => {
                spawn_blocking(move || logs.read(log, offset)).await?.map(Answer::Log)
            }
            Query::Measure => match &self.gauge {
                Some(gauge) => Ok(Answer::Measured(Box::new(gauge.measure(&self.keeper).await?))),
                None => Err(io::Error::other(
                    "the keeper is of an earlier release, and is replaced once the node is idle",
                )),
            },
            Query::FreePort => {
                let address = self.address;
                let listener =
                    TcpListener::bind((address.unwrap_or(Ipv4Addr::LOCALHOST.into()), 0))?;
                Ok(Answer::Port { address, port: listener.local_addr()?.port() })
            }
            Query::Tunnel { job, id, step } => {
                self.tunnels.take((job, id), step).await.map(Answer::Tunnel)
            }
        }
    }
}
