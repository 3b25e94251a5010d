use std::time::Duration;

use anyhow::Context;
use rota_client::Client;
use rota_model::view::State;
use rota_model::{JobId, TaskIndex};
use rota_protocol::agent::TunnelStep;
use rota_protocol::calls::{GetAllocation, Tunnel, WaitForJob};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Target;
use super::exec::find_running;
use crate::output;

const WRITE_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Forward {
    /// A job, for its first running task, or ID.INDEX
    #[arg(value_name = "ID")]
    target: Target,
    /// A port on the loopback address of the task's node
    port: u16,
    /// The port to open here; 0 is any that is free [default: the same]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

impl Forward {
    /// Prints the address that it has opened, and returns when the job ends.
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (mut client, local) = (Client::from_env()?, self.local.unwrap_or(self.port));
        wait_for_start(&mut client, self.target).await?;
        let (job, task) = find_running(&mut client, self.target).await?;
        client.call(GetAllocation { job, task }).await?;
        let listening = TcpListener::bind(("127.0.0.1", local)).await;
        let listener = listening.with_context(|| {
            format!("cannot open port {local} here; choose another with --local")
        })?;
        output::line(listener.local_addr()?)?;
        client.set_patience(super::wait::LONG_PATIENCE);
        let ended = async {
            while !client
                .call(WaitForJob { job, timeout: Duration::MAX })
                .await?
                .state
                .is_finished()
            {}
            output::note(format_args!("job {job} has ended"));
            Ok(())
        };
        let serve = async {
            loop {
                let carried = carry(listener.accept().await?.0, job, task, self.port);
                actix_rt::spawn(async { carried.await.inspect_err(|error| output::note(error)) });
            }
        };
        tokio::select! {
            ended = ended => ended,
            failed = serve => failed,
        }
    }
}

async fn wait_for_start(client: &mut Client, target: Target) -> anyhow::Result<()> {
    let (job, timeout) = (target.job(client).await?, Duration::from_millis(200));
    let mut view = client.job(job).await?;
    if view.state == State::Pending {
        output::note(format_args!("waiting for job {job} to start"));
    }
    while view.state == State::Pending {
        view = client.call(WaitForJob { job, timeout }).await?;
    }
    Ok(())
}

async fn carry(
    mut stream: TcpStream,
    job: JobId,
    task: TaskIndex,
    port: u16,
) -> anyhow::Result<()> {
    let (id, mut up, mut down) = (uuid::Uuid::new_v4(), Client::from_env()?, Client::from_env()?);
    let call = |step| Tunnel { job, task, id, step };
    up.call(call(TunnelStep::Open(port))).await?;
    // A step that is sent twice would lose or repeat bytes, so any fault ends the connection.
    [&mut up, &mut down].into_iter().for_each(|client| client.set_patience(Duration::ZERO));
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    let send = async {
        let mut buffer = vec![0; WRITE_BYTES];
        loop {
            let count = reader.read(&mut buffer).await?;
            up.call(call(TunnelStep::Write(buffer[..count].to_vec().into()))).await?;
            if count == 0 {
                return anyhow::Ok(());
            }
        }
    };
    let receive = async {
        loop {
            match down.call(call(TunnelStep::Read)).await? {
                Some(data) if data.is_empty() => return anyhow::Ok(writer.shutdown().await?),
                data => writer.write_all(&data.unwrap_or_default()).await?,
            }
        }
    };
    // Either end may hang up at any time, which is no news.
    _ = tokio::try_join!(send, receive);
    _ = up.call(call(TunnelStep::Close)).await;
    Ok(())
}
