//! The channel from a machine to one connection.

use std::sync::atomic::{AtomicU64, Ordering};

use rota_lifecycle::Link;
use tokio::sync::mpsc::{self, UnboundedReceiver};

/// A link with an id of its own, and the end from which the connection takes what is sent on it.
pub(super) fn open<T: Send + 'static>() -> (Link<T>, UnboundedReceiver<T>) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let (sender, receiver) = mpsc::unbounded_channel();
    let send = move |message| {
        // If the connection has closed, the peer is brought up to date when it comes back.
        _ = sender.send(message);
    };
    (Link::new(NEXT_ID.fetch_add(1, Ordering::Relaxed), send), receiver)
}
