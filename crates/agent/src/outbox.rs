//! The sending side of a connection.

use tokio::sync::mpsc::UnboundedSender;

/// A queue of messages for a peer. Sending never fails: if the connection has ended, the message is
/// dropped, and the report that begins the next connection makes up for it.
pub(crate) struct Outbox<T>(UnboundedSender<T>);

impl<T> Outbox<T> {
    pub(crate) fn new(sender: UnboundedSender<T>) -> Self {
        Self(sender)
    }

    pub(crate) fn send(&self, message: T) {
        _ = self.0.send(message);
    }
}

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
