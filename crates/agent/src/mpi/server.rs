//! The process that serves one world's ranks on this node. It reaches the other nodes through the
//! allocation's socket and the manager.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_client::Client;
use rota_model::Name;
use rota_model::step::Layout;
use rota_mpi::{Address, Peers};
use rota_protocol::allocation::{AllocationSocket, AttemptId};
use rota_protocol::calls::MeetWorld;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::step::{MpiAnswer, MpiMessage};
use tokio::sync::Mutex;

/// The hidden command that [`run_server`] is behind.
pub(super) const SERVER_COMMAND: &str = "mpi-server";

/// How long ranks wait for a manager or an agent that is away.
const PATIENCE: Duration = Duration::from_secs(600);
/// The same for an abort. The ranks may all be gone by then, with the cluster.
const ABORT_PATIENCE: Duration = Duration::from_secs(30);

/// Which world a server is for. It is the server's command line.
pub(super) struct Assignment {
    pub(super) socket: AllocationSocket,
    pub(super) step: Option<u32>,
    pub(super) world: String,
    pub(super) node: Name,
}

impl Assignment {
    pub(super) fn arguments(&self) -> [String; 5] {
        let step = self.step.map(|step| step.to_string()).unwrap_or_default();
        ["--".to_owned(), self.socket.to_string(), step, self.world.clone(), self.node.to_string()]
    }

    fn parse(arguments: &[String]) -> Option<Self> {
        let [socket, step, world, node] = arguments else { return None };
        let socket = socket.parse().ok()?;
        Some(Self { socket, step: step.parse().ok(), world: world.clone(), node: node.into() })
    }
}

/// Serves the ranks that connect to the listener on stdin, until none is left.
pub async fn run_server(arguments: &[String]) -> anyhow::Result<()> {
    let assignment = Assignment::parse(arguments).context("only an agent starts this")?;
    // A rank of PMIx takes three descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let port = listener.local_addr()?.port();
    let address = Address { world: assignment.world.clone(), node: assignment.node.clone(), port };
    let rounds = Rounds { client: assignment.client(PATIENCE), next: 0, earlier_part: None };
    let peers = ThroughManager { assignment, rounds: Mutex::new(rounds) };
    rota_mpi::serve(listener.try_into()?, address, peers).await
}

impl Assignment {
    fn client(&self, patience: Duration) -> Client {
        let mut client = Client::at(Endpoint::Allocation(self.socket.clone()));
        client.set_patience(patience);
        client
    }

    fn call(&self, message: MpiMessage) -> MeetWorld {
        let AttemptId { job, task, .. } = self.socket.attempt;
        MeetWorld { job, task, step: self.step, node: self.node.clone(), message }
    }
}

/// The other nodes' servers, as the manager stands for them.
struct ThroughManager {
    assignment: Assignment,
    rounds: Mutex<Rounds>,
}

/// How far this node has come with its exchanges.
struct Rounds {
    client: Client,
    next: u32,
    earlier_part: Option<Bytes>,
}

impl Peers for ThroughManager {
    async fn join(&self) -> anyhow::Result<Layout> {
        let mut rounds = self.rounds.lock().await;
        let answer = rounds.client.call(self.assignment.call(MpiMessage::Join)).await?;
        let MpiAnswer::Joined { layout, next_round } = answer else {
            bail!("the join got {answer:?}")
        };
        rounds.next = next_round;
        Ok(layout)
    }

    async fn ready(&self) -> anyhow::Result<()> {
        let mut rounds = self.rounds.lock().await;
        rounds.client.call(self.assignment.call(MpiMessage::Ready)).await?;
        Ok(())
    }

    async fn exchange(&self, part: Bytes) -> anyhow::Result<Vec<Bytes>> {
        let mut rounds = self.rounds.lock().await;
        let earlier_part = rounds.earlier_part.replace(part.clone());
        let call =
            self.assignment.call(MpiMessage::Exchange { round: rounds.next, part, earlier_part });
        rounds.next += 1;
        loop {
            if let MpiAnswer::Exchanged(parts) = rounds.client.call(call.clone()).await? {
                return Ok(parts);
            }
        }
    }

    async fn abort(&self, rank: u32, code: i32, cause: String) {
        let call = self.assignment.call(MpiMessage::Abort { rank, code, cause });
        // It is refused if the ranks are being stopped already.
        _ = self.assignment.client(ABORT_PATIENCE).call(call).await;
    }
}
