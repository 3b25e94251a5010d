//! Between a framework's socket and its session.

use std::io;
use std::time::Duration;

use rota_protocol::Wire;
use rota_protocol::session::{FromFramework, ToFramework};
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::links::FrameworkLink;

/// Messages to a framework that share one write.
const PUSHES_PER_WRITE: usize = 256;
/// A framework's messages that may be in its session's mailbox at once.
const MESSAGES_IN_MAILBOX: u32 = 128;
/// A batch with fewer asks than this costs less to decode than giving way does.
const MANY_ASKS: usize = 512;
/// The longest that a framework which waits for its turn hears nothing.
const LONGEST_SILENCE: Duration = Duration::from_millis(100);

/// Relays the connections of frameworks, so that none keeps the thread from a heartbeat.
#[derive(Default)]
pub(super) struct Relays {
    /// Held for one round of the event loop by a connection that has just decoded many asks, so
    /// that only one such goes on in each round.
    decoding: Mutex<()>,
}

impl Relays {
    /// While a write waits, nothing is read. So a client that never reads cannot pile up grants.
    pub(super) async fn relay(
        &self,
        mut wire: Wire,
        link: FrameworkLink,
        mut pushes: UnboundedReceiver<ToFramework>,
    ) -> io::Result<()> {
        let mut batch = Vec::new();
        let mut in_mailbox = 0;
        loop {
            tokio::select! {
                biased;
                count = pushes.recv_many(&mut batch, PUSHES_PER_WRITE) => {
                    if count == 0 {
                        return Ok(());
                    }
                    for push in batch.drain(..) {
                        wire.writer.queue(&push)?;
                    }
                    wire.writer.flush().await?;
                }
                received = wire.reader.receive_with_permit() => {
                    let (message, _permit) = received?;
                    wait_for_turn(&mut wire, link.charge_for(&message)).await?;
                    self.deliver(&link, message, &mut in_mailbox).await;
                }
            }
        }
    }

    async fn deliver(&self, link: &FrameworkLink, message: FromFramework, in_mailbox: &mut u32) {
        let asks = match &message {
            FromFramework::Ask { asks, .. } => asks.len(),
            _ => 0,
        };
        if asks == 0 && *in_mailbox < MESSAGES_IN_MAILBOX {
            *in_mailbox += 1;
            return link.deliver(message);
        }
        link.deliver_and_wait(message).await;
        *in_mailbox = 0;
        if asks >= MANY_ASKS {
            let _round = self.decoding.lock().await;
            tokio::task::yield_now().await;
        }
    }
}

/// Pauses a paced framework for `wait`. Its own heartbeats are not read meanwhile, so it is sent
/// some unasked.
async fn wait_for_turn(wire: &mut Wire, mut wait: Duration) -> io::Result<()> {
    while !wait.is_zero() {
        wire.writer.send(&ToFramework::Beat).await?;
        let pause = wait.min(LONGEST_SILENCE);
        tokio::time::sleep(pause).await;
        wait -= pause;
    }
    Ok(())
}
