//! `rota forward`: a local port whose connections are tunnelled to a task's node.

use std::time::Duration;

use anyhow::Context;
use rota_client::Client;
use rota_client::attach::PATIENCE;
use rota_model::view::State;
use rota_model::{JobId, TaskIndex};
use rota_protocol::agent::TunnelStep;
use rota_protocol::calls::{GetAllocation, Tunnel, WaitForJob};
use rota_submit::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::tasks::find_running;
use crate::output;

const WRITE_BYTES: usize = 256 << 10;
const START_POLL_PERIOD: Duration = Duration::from_millis(200);

// The arguments of `rota forward`.
#[derive(clap::Args)]
pub(crate) struct Forward {
    /// A job, for its first running task, or ID.INDEX
    #[arg(value_name = "ID")]
    target: Target,
    /// A port on the loopback address of the task's node
    port: u16,
    /// The port to open on this machine; 0 is any that is free [default: the same number]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

/// The far end of the tunnels: a port on the node of a task.
#[derive(Clone, Copy)]
struct Destination {
    job: JobId,
    task: TaskIndex,
    port: u16,
}

impl Forward {
    /// Prints the address that it has opened, and returns when the job ends.
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        wait_for_start(&mut client, self.target).await?;
        let (job, task) = find_running(&mut client, self.target).await?;
        // This refuses a user who may not reach the task, before any port is opened.
        client.call(GetAllocation { job, task }).await?;

        let local = self.local.unwrap_or(self.port);
        let listener = TcpListener::bind(("127.0.0.1", local)).await.with_context(|| {
            format!("cannot open port {local} here; choose another with --local")
        })?;
        output::line(listener.local_addr()?)?;
        client.set_patience(PATIENCE);
        tokio::select! {
            ended = wait_for_end(&mut client, job) => ended,
            failed = serve(listener, Destination { job, task, port: self.port }) => failed,
        }
    }
}

async fn wait_for_start(client: &mut Client, target: Target) -> anyhow::Result<()> {
    let job = target.job(client).await?;
    let mut view = client.job(job).await?;
    if view.state == State::Pending {
        output::note(format_args!("waiting for job {job} to start"));
    }
    while view.state == State::Pending {
        view = client.call(WaitForJob { job, timeout: START_POLL_PERIOD }).await?;
    }
    Ok(())
}

async fn wait_for_end(client: &mut Client, job: JobId) -> anyhow::Result<()> {
    loop {
        let view = client.call(WaitForJob { job, timeout: Duration::MAX }).await?;
        if view.state.is_finished() {
            output::note(format_args!("job {job} has ended"));
            return Ok(());
        }
    }
}

/// Returns only if the listener fails.
async fn serve(listener: TcpListener, destination: Destination) -> anyhow::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        actix_rt::spawn(async move {
            if let Err(error) = tunnel(stream, destination).await {
                output::note(error);
            }
        });
    }
}

/// Copies one connection's bytes both ways. Each way has a client, since a read waits for data.
async fn tunnel(mut stream: TcpStream, destination: Destination) -> anyhow::Result<()> {
    let Destination { job, task, port } = destination;
    let id = uuid::Uuid::new_v4();
    let call = |step| Tunnel { job, task, id, step };
    let mut sender = Client::from_env()?;
    let mut receiver = Client::from_env()?;
    sender.call(call(TunnelStep::Open(port))).await?;
    // A call that is sent twice would lose or repeat bytes, so any fault ends the connection.
    sender.set_patience(Duration::ZERO);
    receiver.set_patience(Duration::ZERO);

    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    // In both directions, an empty chunk marks the end.
    let send = async {
        let mut buffer = vec![0; WRITE_BYTES];
        loop {
            let count = reader.read(&mut buffer).await?;
            sender.call(call(TunnelStep::Write(buffer[..count].to_vec().into()))).await?;
            if count == 0 {
                return anyhow::Ok(());
            }
        }
    };
    let receive = async {
        loop {
            match receiver.call(call(TunnelStep::Read)).await? {
                Some(data) if data.is_empty() => return anyhow::Ok(writer.shutdown().await?),
                Some(data) => writer.write_all(&data).await?,
                None => {}
            }
        }
    };
    // Either end may hang up at any time, which is no news.
    _ = tokio::try_join!(send, receive);
    _ = sender.call(call(TunnelStep::Close)).await;
    Ok(())
}
