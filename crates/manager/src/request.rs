//! Messages that are answered. Each carries a [`Reply`], which its actor may keep or pass on.

use std::pin::Pin;
use std::task::{Context, Poll};

use actix::{Message, Recipient};
use rota_lifecycle::Requester;
pub use rota_lifecycle::{Outcome, Reply};
use rota_protocol::{Failure, failure};
use tokio::sync::oneshot;

/// Sends a message now, in order with the sender's others, and gives a future of its answer.
pub fn request<M, T>(actor: &Recipient<M>, message: impl FnOnce(Reply<T>) -> M) -> Pending<T>
where
    M: Message<Result = ()> + Send + 'static,
    T: Send + 'static,
{
    let (reply, answer) = reply_channel();
    actor.do_send(message(reply));
    answer
}

/// A reply, and a future of what is sent to it.
pub(crate) fn reply_channel<T: Send + 'static>() -> (Reply<T>, Pending<T>) {
    let (sender, receiver) = oneshot::channel();
    (Reply::new(Waiter(sender)), Pending(receiver))
}

/// An answer to come. Every request is answered, so it fails only if the actor no longer exists.
pub struct Pending<T>(oneshot::Receiver<T>);

impl<T> Future for Pending<T> {
    type Output = Result<T, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(|_| manager_stopping())
    }
}

pub(crate) fn manager_stopping() -> Failure {
    failure!(Unavailable, "the manager stopped before it answered; try again")
}

struct Waiter<T>(oneshot::Sender<T>);

impl<T: Send> Requester<T> for Waiter<T> {
    fn receive(self: Box<Self>, answer: T) {
        // Whoever asked may have stopped waiting, which is no error.
        _ = self.0.send(answer);
    }

    fn is_gone(&self) -> bool {
        self.0.is_closed()
    }
}

/// Makes actix messages of types that carry their own [`Reply`], if they have one.
#[macro_export]
macro_rules! actor_messages {
    ($($name:ty),*) => {$( impl actix::Message for $name { type Result = (); } )*};
}
