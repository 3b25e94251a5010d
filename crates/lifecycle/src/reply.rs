//! Return addresses. A machine keeps them and names them in effects; only its driver sends.

use std::sync::Arc;

use rota_protocol::Failure;

/// Someone who waits for one answer.
pub trait Requester<T>: Send {
    fn receive(self: Box<Self>, answer: T);

    /// Whether they have stopped waiting.
    fn is_gone(&self) -> bool;
}

/// Where the answer to one request goes. It may be kept and passed on, and is always answered.
#[must_use = "every request gets an answer"]
pub struct Reply<T>(Box<dyn Requester<T>>);

/// The [`Reply`] to a request that can fail.
pub type Outcome<T> = Reply<Result<T, Failure>>;

impl<T: Send + 'static> Reply<T> {
    pub fn new(requester: impl Requester<T> + 'static) -> Self {
        Self(Box::new(requester))
    }

    /// Answers at once. This is for drivers: a machine uses [`Self::with`].
    pub fn send(self, answer: T) {
        self.0.receive(answer);
    }

    /// Pairs the reply with its answer, to be sent when the driver comes to it.
    pub fn with(self, answer: T) -> Answer {
        Answer(Box::new(move || self.send(answer)))
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_gone()
    }
}

/// An answer together with its address.
#[must_use = "an answer does nothing until it is sent"]
pub struct Answer(Box<dyn FnOnce() + Send>);

impl Answer {
    /// Both are sent together.
    pub(crate) fn and(self, other: Self) -> Self {
        Self(Box::new(move || {
            self.send();
            other.send();
        }))
    }

    pub fn send(self) {
        (self.0)();
    }
}

/// The sending side of one connection to an agent or a framework.
///
/// The connection closes when the last clone of its link is dropped.
pub struct Link<T> {
    id: u64,
    sender: Arc<dyn Fn(T) + Send + Sync>,
}

impl<T> Link<T> {
    /// `id` must differ from that of every earlier connection to the same peer.
    pub fn new(id: u64, sender: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self { id, sender: Arc::new(sender) }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// This is for drivers: a machine names the link in an effect.
    pub fn send(&self, message: T) {
        (self.sender)(message);
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        Self { id: self.id, sender: self.sender.clone() }
    }
}
