//! One rank's conversation.

use anyhow::{Context, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::table::Table;
use super::wire::{Message, Version};
use crate::peers::Peers;
use crate::world::World;

/// Serves all of a node's ranks that speak PMI.
pub(crate) struct Pmi<'a, P> {
    world: &'a World<P>,
    table: Table,
}

/// How far one rank has come.
struct Session {
    version: Version,
    /// Set from when it has said who it is until it finalizes or aborts.
    rank: Option<u32>,
}

impl<'a, P: Peers> Pmi<'a, P> {
    pub(crate) fn new(world: &'a World<P>) -> Self {
        Self { world, table: Table::new(world) }
    }

    pub(crate) async fn serve(&self, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        let mut session = Session { version: Version::One, rank: None };
        while let Ok(request) = Message::read(&mut stream, session.version).await {
            if request.get("cmd") == "abort" {
                let Some(rank) = session.rank.take() else { continue };
                // PMI-2 sends no code.
                self.world.abort(rank, request.get("exitcode").parse().unwrap_or(1)).await;
                continue;
            }
            let version = session.version;
            let responses = tokio::select! {
                biased;
                responses = self.answer(&mut session, &request) => responses,
                () = closed(&mut stream) => break,
            };
            let text: String = match responses {
                Ok(responses) => {
                    responses.iter().map(|response| response.encode(version)).collect()
                }
                Err(error) => {
                    let rank = session.rank.unwrap_or(self.world.local_ranks[0]);
                    return self.world.fail(rank, error).await;
                }
            };
            if stream.write_all(text.as_bytes()).await.is_err() {
                break;
            }
        }
        if let Some(rank) = session.rank {
            self.world.lose(rank).await;
        }
    }

    async fn answer(
        &self,
        session: &mut Session,
        request: &Message,
    ) -> anyhow::Result<Vec<Message>> {
        if session.version == Version::Two {
            let mut response = self.answer_version_2(session, request).await?;
            if let thread @ [_, ..] = request.get("thrid").as_bytes() {
                response = response.with("thrid", String::from_utf8_lossy(thread));
            }
            return Ok(vec![response.with("rc", 0)]);
        }
        if request.get("cmd") != "initack" {
            return Ok(vec![self.answer_version_1(session, request).await?]);
        }
        let rank = self.identify(session, request.get("pmiid")).await?;
        let settings = [("size", self.world.size()), ("rank", rank), ("debug", 0)];
        let settings = settings.map(|(name, value)| Message::new("set").with(name, value));
        Ok([Message::new("initack")].into_iter().chain(settings).collect())
    }

    async fn identify(&self, session: &mut Session, rank: &str) -> anyhow::Result<u32> {
        let rank = rank.parse().context("it did not say which rank it is")?;
        self.world.arrive(rank).await?;
        session.rank = Some(rank);
        Ok(rank)
    }

    async fn answer_version_1(
        &self,
        session: &mut Session,
        request: &Message,
    ) -> anyhow::Result<Message> {
        let success = |command| Message::new(command).with("rc", 0);
        Ok(match request.get("cmd") {
            "init" => {
                let (version, subversion) = match request.get("pmi_version") {
                    "2" => (2, 0),
                    _ => (1, 1),
                };
                session.version = if version == 2 { Version::Two } else { Version::One };
                let response = Message::new("response_to_init").with("pmi_version", version);
                response.with("pmi_subversion", subversion).with("rc", 0)
            }
            "get_maxes" => {
                let response = success("maxes").with("kvsname_max", 256);
                response.with("keylen_max", 64).with("vallen_max", 1024)
            }
            "get_appnum" => success("appnum").with("appnum", 0),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.world.address.world),
            "get_universe_size" => success("universe_size").with("size", self.world.size()),
            "put" => {
                self.table.put(request.get("key"), request.get("value"))?;
                success("put_result").with("msg", "success")
            }
            "get" => match self.table.get(request.get("key")) {
                Some(value) => success("get_result").with("msg", "success").with("value", value),
                None => Message::new("get_result").with("rc", -1).with("msg", "key_not_found"),
            },
            "barrier_in" => {
                self.table.barrier(self.world).await?;
                success("barrier_out")
            }
            "finalize" => {
                session.rank = None;
                success("finalize_ack")
            }
            _ => return refuse(request),
        })
    }

    async fn answer_version_2(
        &self,
        session: &mut Session,
        request: &Message,
    ) -> anyhow::Result<Message> {
        let command = request.get("cmd");
        let key = request.get("key");
        let response = Message::new(&format!("{command}-response"));
        Ok(match command {
            "fullinit" => {
                let rank = match session.rank {
                    Some(rank) => rank,
                    None => self.identify(session, request.get("pmirank")).await?,
                };
                let response = response.with("pmi-version", 2).with("pmi-subversion", 0);
                let response = response.with("rank", rank).with("size", self.world.size());
                response.with("appnum", 0).with("debugged", "FALSE").with("pmiverbose", "FALSE")
            }
            "job-getid" => response.with("jobid", &self.world.address.world),
            "kvs-put" => self.table.put(key, request.get("value")).map(|()| response)?,
            "kvs-fence" => self.table.barrier(self.world).await.map(|()| response)?,
            "kvs-get" | "info-getjobattr" => with_lookup(response, self.table.get(key)),
            "info-putnodeattr" => {
                self.table.put_for_node(key, request.get("value")).map(|()| response)?
            }
            "info-getnodeattr" => {
                let waits = request.get("wait").eq_ignore_ascii_case("true");
                with_lookup(response, self.table.get_for_node(key, waits).await)
            }
            "finalize" => {
                session.rank = None;
                response
            }
            _ => return refuse(request),
        })
    }
}

fn with_lookup(response: Message, value: Option<String>) -> Message {
    match value {
        Some(value) => response.with("found", "TRUE").with("value", value),
        None => response.with("found", "FALSE"),
    }
}

fn refuse(request: &Message) -> anyhow::Result<Message> {
    // The request to start more ranks has several lines, and a key of its own.
    let command = [request.get("cmd"), request.get("mcmd")].concat();
    bail!("Rota does not serve PMI's {command:?}; start this program with mpirun")
}

/// Returns if the rank goes away while it waits for an answer.
async fn closed(stream: &mut BufReader<TcpStream>) {
    if let Ok([_, ..]) = stream.fill_buf().await {
        std::future::pending().await
    }
}
