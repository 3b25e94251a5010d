//! The manager's questions. Each is answered on a task of its own, so that none delays a launch.

use std::io;
use std::net::{IpAddr, TcpListener};

use rota_protocol::agent::{Answer, FromAgent, Order, Query};
use rota_protocol::{Document, failure};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_blocking;

use crate::keeper_link::ToKeeper;
use crate::logs::Logs;
use crate::tunnels::Tunnels;

#[derive(Clone)]
pub(crate) struct Answerer {
    pub(crate) logs: Logs,
    pub(crate) address: Option<IpAddr>,
    pub(crate) tunnels: Tunnels,
    pub(crate) keeper: UnboundedSender<ToKeeper>,
    pub(crate) manager: UnboundedSender<FromAgent>,
}

impl Answerer {
    pub(crate) async fn answer(self, id: u64, query: Document<Query>) {
        let answer = async {
            let answer = self.work_out(query.read()?).await;
            answer.map_err(|error| failure!(Unavailable, "on its node: {error}"))
        };
        _ = self.manager.send(FromAgent::Answer(id, answer.await.map(|it| Document::new(&it))));
    }

    async fn work_out(&self, query: Query) -> io::Result<Answer> {
        let (logs, address) = (self.logs.clone(), self.address);
        match query {
            Query::Input { log, data, change } => {
                let taken = spawn_blocking(move || logs.write_input(log, &data)).await?;
                if let Some(change) = change.filter(|_| taken.is_some()) {
                    _ = self
                        .keeper
                        .send(ToKeeper::Order(Order::Input(Document::new(&(log, change)))));
                }
                Ok(Answer::Taken(taken))
            }
            Query::ReadLog { log, offset } => {
                spawn_blocking(move || logs.read(log, offset)).await?.map(Answer::Log)
            }
            Query::FreePort => {
                let listener = TcpListener::bind((address.unwrap_or([127, 0, 0, 1].into()), 0))?;
                Ok(Answer::Port { address, port: listener.local_addr()?.port() })
            }
            Query::Tunnel { job, id, step } => {
                self.tunnels.take((job, id), step).await.map(Answer::Tunnel)
            }
        }
    }
}
