//! The commands that work on a manager's store, and not through the manager.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use backon::{BlockingRetryable, ConstantBuilder};
use rota_client::home::Home;
use rota_model::invalid;
use rota_store::{Election, Etcd, EtcdStore, Repair, SqliteStore, StoreError};

use super::etcd::EtcdFlags;
use super::{files, seat};
use crate::example::example;
use crate::output;

/// Long enough for the lease of a leader that has just been stopped to end.
const LEASE_TIME: Duration = Duration::from_secs(5);
const CAMPAIGN_PERIOD: Duration = Duration::from_millis(100);

// The arguments of `rota backup`.
#[derive(clap::Args)]
pub(crate) struct Backup {
    /// Where to write the copy
    file: PathBuf,
}

impl Backup {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        if files::uses_etcd(&home) {
            bail!("this cluster's state is in etcd; use `etcdctl snapshot save`");
        }
        Ok(SqliteStore::backup(&existing_store(&home)?, &self.file)?)
    }
}

fn existing_store(home: &Home) -> anyhow::Result<PathBuf> {
    seat::check_is_here(home)?;
    let store = files::sqlite_store(home);
    if !SqliteStore::exists(&store) {
        bail!("{} holds no cluster; run this in the manager's ROTA_HOME", home.0.display());
    }
    Ok(store)
}

/// The subcommands of `rota store`.
#[derive(clap::Subcommand)]
pub(crate) enum Store {
    /// Move a stopped cluster between this home's SQLite file and etcd
    #[command(after_help = example!("store migrate --to etcd --etcd http://127.0.0.1:2379"))]
    Migrate {
        /// The kind of store to move to
        #[arg(long)]
        to: Kind,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
    /// Save what is left of this home's damaged SQLite store, and list what is gone
    #[command(after_help = example!("store repair"))]
    Repair,
}

/// A kind of store.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Etcd,
    Sqlite,
}

impl Store {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        match self {
            Self::Migrate { to, etcd } => {
                let etcd =
                    etcd.connect()?.ok_or_else(|| invalid!("say which etcd with --etcd URLS"))?;
                home.create("")?;
                tokio::task::spawn_blocking(move || migrate(&home, &etcd, to)).await?
            }
            Self::Repair => repair(&home),
        }
    }
}

fn repair(home: &Home) -> anyhow::Result<()> {
    if files::uses_etcd(home) && !SqliteStore::exists(&files::sqlite_store(home)) {
        bail!("this cluster's state is in etcd; use `etcdctl snapshot restore`");
    }
    let store = existing_store(home)?;
    let Some(repair) = Repair::begin(&store)? else {
        return output::line(format_args!("{} is whole, and was left as it is", store.display()));
    };
    let mut salvage = repair.salvage()?;
    let losses = rota_manager::repair::mend(&mut salvage)?;
    let report = format!("{} was damaged: {}\n{losses}\n", store.display(), repair.cause());
    let kept = repair.finish(&salvage.records, &report)?;
    output::line(format_args!("{report}The damaged files and this list are in {}", kept.display()))
}

fn migrate(home: &Home, etcd: &Etcd, to: Kind) -> anyhow::Result<()> {
    seat::check_is_here(home)?;
    let mut in_home = SqliteStore::open(&files::sqlite_store(home))?;
    let mut in_etcd = take_lead(etcd)?;
    let advice = "check --to, --etcd-prefix and ROTA_HOME";
    match to {
        Kind::Etcd => {
            let moved = rota_store::migrate(&mut in_home, &mut in_etcd)?.with_context(|| {
                format!("this home must hold a cluster, and etcd none; {advice}")
            })?;
            output::note(format_args!("moved {moved} records; now start the manager with --etcd"));
        }
        Kind::Sqlite => {
            let moved = rota_store::migrate(&mut in_etcd, &mut in_home)?.with_context(|| {
                format!("etcd must hold a cluster, and this home none; {advice}")
            })?;
            output::note(format_args!(
                "moved {moved} records; now start the manager without --etcd"
            ));
        }
    }
    // It is there only if a manager has run here with --etcd, and the next such makes a new one.
    _ = std::fs::remove_file(files::manager_id(home));
    Ok(())
}

/// Why a try at the lead failed.
enum NoLead {
    Taken,
    Fault(StoreError),
}

/// Only the leader may write to etcd, so a migration stands for election as a manager would.
fn take_lead(etcd: &Etcd) -> anyhow::Result<EtcdStore> {
    let campaign = || match etcd.campaign(&Default::default()) {
        Ok(Election::Won(store)) => Ok(store),
        Ok(Election::Lost(_)) => Err(NoLead::Taken),
        Err(error) => Err(NoLead::Fault(error)),
    };
    let began = Instant::now();
    let outcome = campaign
        .retry(ConstantBuilder::new().with_delay(CAMPAIGN_PERIOD).without_max_times())
        .when(|cause| matches!(cause, NoLead::Taken) && began.elapsed() < LEASE_TIME)
        .call();
    match outcome {
        Ok(store) => Ok(store),
        Err(NoLead::Taken) => {
            bail!("a manager leads the cluster in etcd; stop every manager first")
        }
        Err(NoLead::Fault(error)) => Err(error.into()),
    }
}
