//! One of several managers: it stands by until it wins the lead, and starts afresh when it loses it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use rota_agent::machine;
use rota_client::home::Home;
use rota_manager::Cluster;
use rota_manager::standby::{self, Card, Outlook, Standby};
use rota_protocol::Document;
use rota_store::{Election, Etcd, EtcdStore, StoreError, Term};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::listeners::Listeners;

const CAMPAIGN_PERIOD: Duration = Duration::from_millis(100);
const ROLL_CALL_PERIOD: Duration = Duration::from_secs(1);

/// Returns once this manager leads.
pub(super) async fn stand_by(
    etcd: &Etcd,
    home: &Home,
    doors: &Listeners,
) -> anyhow::Result<EtcdStore> {
    // After a step down, the kernel would call this process `exe`.
    _ = nix::sys::prctl::set_name(c"rota");
    let web = doors.web_url.as_ref().and_then(|url| Some(url.split_once("://")?.1.to_owned()));
    let card = Card { id: own_id(home)?, addresses: doors.addresses.clone(), web };
    let leader = Err("this manager has only just started".to_owned());
    let (outlooks, outlook) = watch::channel(Outlook { identity: None, leader });
    let (etcd, standby) = (etcd.clone(), Standby { outlook, owner: super::own_account() });
    let sockets = doors.sockets.iter().map(|(it, _)| standby.serve_unix(it, machine::account_name));
    let serving = async {
        tokio::join!(
            join_all(sockets),
            OptionFuture::from(doors.network.as_ref().map(|it| standby.serve_tls(it))),
            OptionFuture::from(doors.web.as_ref().map(|it| standby.serve_web(it))),
        )
    };
    tokio::select! {
        won = spawn_blocking(move || campaign(&etcd, &card, &outlooks)) => Ok(won??),
        _ = serving => unreachable!("there is always a socket, and it is served for ever"),
    }
}

fn own_id(home: &Home) -> std::io::Result<String> {
    let path = super::etcd_mark(home);
    if !path.exists() {
        fs::write(&path, uuid::Uuid::new_v4().to_string())?;
    }
    fs::read_to_string(path)
}

fn campaign(
    etcd: &Etcd,
    own: &Card,
    outlooks: &watch::Sender<Outlook>,
) -> Result<EtcdStore, StoreError> {
    let (card, mut is_enrolled) = (Document::new(own).0, false);
    let mut stand = || {
        if !is_enrolled {
            etcd.enrol(&own.addresses)?;
            // This process holds the home's lock, so one that won with its card is gone.
            etcd.resign(&card)?;
            is_enrolled = true;
        }
        etcd.campaign(&card)
    };
    loop {
        let leader = match stand() {
            Ok(Election::Won(store)) => return Ok(store),
            Ok(Election::Lost(card)) => Document::from_bytes(card).read().map_err(|it| it.message),
            Err(error @ StoreError::Fenced { .. }) => Err(error.to_string()),
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => Err(error.to_string()),
        };
        let old = outlooks.borrow().clone();
        let stored = || standby::identity_in(etcd.peek(standby::IDENTITY_KEY).ok()??).ok();
        let new = Outlook { identity: old.identity.clone().or_else(stored), leader };
        if new != old {
            match &new.leader {
                Ok(Card { addresses, .. }) => tracing::info!(leader = ?addresses, "standing by"),
                Err(cause) => tracing::warn!("{cause}"),
            }
            outlooks.send_replace(new);
        }
        std::thread::sleep(CAMPAIGN_PERIOD);
    }
}

/// So that tickets and agents know of every manager.
pub(super) fn follow_managers(etcd: Etcd, cluster: Arc<Cluster>) {
    std::thread::spawn(move || {
        loop {
            etcd.addresses().into_iter().for_each(|addresses| cluster.set_addresses(addresses));
            std::thread::sleep(ROLL_CALL_PERIOD);
        }
    });
}

/// Replaces this process with a new one, which is the surest way to forget all that it knew.
pub(super) async fn step_down_after(term: Term) {
    term.ended().await;
    tracing::warn!("this manager no longer leads, and stands by");
    let mut words = std::env::args_os();
    let mut again = std::process::Command::new("/proc/self/exe");
    let error = again.arg0(words.next().unwrap_or_default()).args(words).exec();
    tracing::error!(%error, "cannot start afresh");
    std::process::exit(1);
}
