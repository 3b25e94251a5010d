//! Listening for several signals at once.

use std::io;

use futures_util::future::select_all;
use nix::sys::signal::Signal;
use rota_client::attach::is_ignored;
use tokio::signal::unix::{self, SignalKind};

/// The signals that ask a process to stop.
pub(crate) const STOPS: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP];

/// Signals that no longer end this process.
pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Under `nohup`, SIGHUP stays ignored.
    pub(crate) fn listen(kinds: &[Signal]) -> io::Result<Self> {
        let mut listeners = Vec::new();
        for &kind in kinds {
            if kind != Signal::SIGHUP || !is_ignored(kind as i32) {
                listeners.push((kind, unix::signal(SignalKind::from_raw(kind as i32))?));
            }
        }
        Ok(Self(listeners))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let arrivals = self.0.iter_mut().map(|(kind, listener)| {
            Box::pin(async move {
                listener.recv().await;
                *kind
            })
        });
        select_all(arrivals).await.0
    }
}
