//! A connection whose peer is known: calls, a framework's session, or an agent.

use std::io;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use rota_model::Name;
use rota_protocol::agent::{FromAgent, ToAgent};
use rota_protocol::allocation::FromTask;
use rota_protocol::calls::{Request, Response};
use rota_protocol::handshake::{Caller, Hello, Purpose, VERSION, Welcome};
use rota_protocol::session::FromFramework;
use rota_protocol::{Failure, Wire};
use tokio::time::{Instant, timeout};

use super::accepting::GREETING_TIME;
use super::connections::Counted;
use super::tasks;
use crate::calls::route;
use crate::manager::Manager;
use crate::request::Pending;

/// A connection that is owed this many replies is not read until it has taken some.
const CALLS_IN_FLIGHT: usize = 64;
/// Messages to an agent that share one write.
const ORDERS_PER_WRITE: usize = 256;

/// Welcomes or refuses the peer, and then serves it until the connection ends.
pub(super) async fn converse(
    manager: &Manager,
    mut wire: Wire,
    hello: Hello,
    caller: Result<Caller, Failure>,
) -> io::Result<()> {
    let (caller, _counted, task_end) = match admit(manager, &hello, caller).await {
        Ok(admitted) => admitted,
        Err(refusal) => return wire.writer.send(&Err::<Welcome, _>(refusal)).await,
    };
    let welcome = Welcome { version: hello.version.min(VERSION), caller: caller.clone() };
    wire.writer.send(&Ok::<_, Failure>(welcome)).await?;
    if let Some(allowance) = manager.0.pacing.allowance(&caller) {
        wire.reader.set_allowance(allowance.messages);
    }
    let serve = async {
        match hello.purpose {
            Purpose::Calls | Purpose::Task(FromTask { is_session: false, .. }) => {
                answer_calls(manager, wire, &caller).await
            }
            Purpose::Session | Purpose::Task(_) => serve_framework(manager, wire, caller).await,
            Purpose::Agent { node } => serve_agent(manager, wire, node).await,
        }
    };
    tokio::select! {
        biased;
        Some(_) = OptionFuture::from(task_end) => Ok(()),
        ended = serve => ended,
    }
}

/// Gives whom the connection acts as, and what bounds it: the count of its user's connections, or
/// for a task, the end of its attempt. Each agent counts the connections of its own tasks.
async fn admit(
    manager: &Manager,
    hello: &Hello,
    peer: Result<Caller, Failure>,
) -> Result<(Caller, Option<Counted>, Option<Pending<()>>), Failure> {
    let peer = peer?;
    if let Purpose::Task(from) = &hello.purpose {
        let (caller, end) = tasks::admit(manager, from).await?;
        return Ok((caller, None, Some(end)));
    }
    let counted = manager.0.connections.add(&peer, manager.config().connections_per_user)?;
    Ok((peer, Some(counted), None))
}

async fn answer_calls(manager: &Manager, mut wire: Wire, caller: &Caller) -> io::Result<()> {
    let answer = async |(Request { id, name, body }, _permit)| Response {
        id,
        body: route(manager, caller, &name, body).await,
    };
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(response) = in_flight.next() => wire.writer.send::<Response>(&response).await?,
            request = wire.reader.receive_with_permit(), if in_flight.len() < CALLS_IN_FLIGHT => {
                in_flight.push(answer(request?));
            }
        }
    }
}

async fn serve_framework(manager: &Manager, mut wire: Wire, caller: Caller) -> io::Result<()> {
    let FromFramework::Attach(attach) = timeout(GREETING_TIME, wire.reader.receive()).await??
    else {
        return Ok(());
    };
    let attach = attach.read().map_err(io::Error::other)?;
    manager.0.backend.serve_framework(wire, caller, attach).await
}

async fn serve_agent(manager: &Manager, mut wire: Wire, node: Name) -> io::Result<()> {
    wire.writer.send(&ToAgent::Settings(manager.0.settings.for_agents())).await?;
    let FromAgent::Report(report) = timeout(GREETING_TIME, wire.reader.receive()).await?? else {
        return Ok(());
    };
    let joined = async { manager.join_agent(node, report.read()?).await };
    let (link, mut orders) = match joined.await {
        Ok(joined) => joined,
        Err(refusal) => return wire.writer.send(&ToAgent::Refused(refusal)).await,
    };
    // While a write waits, nothing is read. So an agent that never reads cannot pile up answers.
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            count = orders.recv_many(&mut batch, ORDERS_PER_WRITE) => {
                if count == 0 {
                    return Ok(());
                }
                for order in batch.drain(..) {
                    wire.writer.queue(&order)?;
                }
                wire.writer.flush().await?;
            }
            message = wire.reader.receive() => {
                let message = message?;
                let read_at = Instant::now();
                let is_beat = matches!(message, FromAgent::Beat);
                link.deliver_and_wait(message).await;
                if is_beat {
                    manager.0.metrics.heartbeat.observe(read_at.elapsed().as_secs_f64());
                }
            }
        }
    }
}
