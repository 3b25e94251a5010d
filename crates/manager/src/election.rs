//! One of several managers that share an etcd. It stands by until it wins the lead, and starts
//! afresh when it loses the lead.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{OptionFuture, join_all};
use rota_model::Name;
use rota_protocol::Document;
use rota_protocol::tls::Identity;
use rota_store::{Election, Etcd, EtcdStore, StoreError, Term};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;

use crate::standby::{Leader, Leadership, Standby};
use crate::store::{Meta, decode, keys};

const CAMPAIGN_PERIOD: Duration = Duration::from_millis(100);
const ADDRESSES_PERIOD: Duration = Duration::from_secs(1);

/// A manager that wants the lead, with the listeners that it serves as a standby until then.
pub struct Candidate<'a> {
    /// Stays the same when this manager restarts. No other live process may have it.
    pub id: String,
    /// Where the other managers reach `network`.
    pub addresses: Vec<String>,
    /// The host and the port of `web`.
    pub web_address: Option<String>,
    /// The account that this manager runs as.
    pub owner: Name,
    /// Names the account of a socket's peer.
    pub account_name: fn(u32) -> Name,
    pub sockets: Vec<&'a UnixListener>,
    pub network: Option<&'a TcpListener>,
    pub web: Option<&'a TcpListener>,
}

impl Candidate<'_> {
    /// Passes clients on to the leader, and returns the store once this manager leads.
    pub async fn stand_by(self, etcd: Etcd) -> Result<EtcdStore, StoreError> {
        let leader = Err("this manager has only just started".to_owned());
        let (leadership_sender, leadership) = watch::channel(Leadership { identity: None, leader });
        let standby = Standby { leadership, owner: self.owner };
        let serving = async {
            let sockets =
                self.sockets.iter().map(|socket| standby.serve_unix(socket, self.account_name));
            let network = self.network.map(|listener| standby.serve_tls(listener));
            let web = self.web.map(|listener| standby.serve_web(listener));
            tokio::join!(join_all(sockets), OptionFuture::from(network), OptionFuture::from(web));
        };

        let candidate = Leader { id: self.id, addresses: self.addresses, web: self.web_address };
        let campaign = Campaign { etcd, candidate, is_enrolled: false, leadership_sender };
        let winning = tokio::task::spawn_blocking(move || campaign.run());
        tokio::select! {
            won = winning => won.expect("a panic ends the process, and nothing cancels a campaign"),
            () = serving => unreachable!("there is always a socket, and it is served for ever"),
        }
    }
}

/// The part of standing by that talks to etcd. It blocks, so it has a thread of its own.
struct Campaign {
    etcd: Etcd,
    /// This manager, as it will describe itself if it wins.
    candidate: Leader,
    is_enrolled: bool,
    /// Tells the standby who leads.
    leadership_sender: watch::Sender<Leadership>,
}

impl Campaign {
    fn run(mut self) -> Result<EtcdStore, StoreError> {
        let encoded = Document::new(&self.candidate).0;
        loop {
            let leader = match self.try_to_lead(&encoded) {
                Ok(Election::Won(store)) => return Ok(store),
                Ok(Election::Lost(description)) => {
                    Document::from_bytes(description).read().map_err(|failure| failure.message)
                }
                // Being fenced ends a term, and the next try begins another.
                Err(error @ StoreError::Fenced { .. }) => Err(error.to_string()),
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => Err(error.to_string()),
            };
            self.publish(leader);
            std::thread::sleep(CAMPAIGN_PERIOD);
        }
    }

    fn try_to_lead(&mut self, description: &Bytes) -> Result<Election, StoreError> {
        if !self.is_enrolled {
            self.etcd.enrol(&self.candidate.addresses)?;
            // No other live process has this id, so one that won with this description is gone.
            self.etcd.resign(description)?;
            self.is_enrolled = true;
        }
        self.etcd.campaign(description)
    }

    /// Only a change is published, since each one cuts the connections that are being passed on.
    fn publish(&self, leader: Result<Leader, String>) {
        let old = self.leadership_sender.borrow().clone();
        let identity = old.identity.clone().or_else(|| self.stored_identity());
        let new = Leadership { identity, leader };
        if new == old {
            return;
        }
        match &new.leader {
            Ok(leader) => tracing::info!(leader = ?leader.addresses, "standing by"),
            Err(cause) => tracing::warn!("{cause}"),
        }
        self.leadership_sender.send_replace(new);
    }

    /// The cluster's certificate, once some leader has stored it.
    fn stored_identity(&self) -> Option<Identity> {
        let record = self.etcd.peek(keys::META).ok()??;
        Some(decode::<Meta>(record).ok()?.identity)
    }
}

/// Gives `report` the addresses of every manager, once a second for as long as the process lives.
pub fn follow_managers(etcd: Etcd, report: impl Fn(Vec<String>) + Send + 'static) {
    std::thread::spawn(move || {
        loop {
            if let Ok(addresses) = etcd.addresses() {
                report(addresses);
            }
            std::thread::sleep(ADDRESSES_PERIOD);
        }
    });
}

/// Waits for the term to end, and then replaces this process with a new one that stands by. That is
/// the surest way to forget all that it knew as the leader.
pub async fn step_down_after(term: Term) {
    term.ended().await;
    tracing::warn!("this manager no longer leads, and stands by");
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let error = std::process::Command::new("/proc/self/exe").arg0(program).args(arguments).exec();
    tracing::error!(%error, "cannot start afresh");
    std::process::exit(1);
}
