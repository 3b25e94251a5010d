//! The commands that work on a manager's store, and not through the manager.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rota_client::home::Home;
use rota_model::invalid;
use rota_store::{Election, Etcd, EtcdStore, SqliteStore};

use super::etcd::EtcdFlags;
use crate::cli::example;
use crate::output;

/// Long enough for the lease of a leader that has just been stopped to end.
const LEASE_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Backup {
    file: PathBuf,
}

impl Backup {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        if super::etcd_mark(&home).exists() {
            bail!("this cluster's state is in etcd; use `etcdctl snapshot save`");
        }
        if !super::store_path(&home).exists() {
            bail!("{} holds no cluster; run this in the manager's ROTA_HOME", home.0.display());
        }
        Ok(SqliteStore::backup(&super::store_path(&home), &self.file)?)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Store {
    /// Move a stopped cluster between this home's SQLite file and etcd
    #[command(after_help = example!("store migrate --to etcd --etcd http://127.0.0.1:2379"))]
    Migrate {
        #[arg(long)]
        to: Kind,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Etcd,
    Sqlite,
}

impl Store {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self::Migrate { to, etcd } = self;
        let etcd = etcd.connect()?.ok_or_else(|| invalid!("say which etcd with --etcd URLS"))?;
        let home = Home::from_env()?;
        home.create("")?;
        tokio::task::spawn_blocking(move || migrate(&home, &etcd, to)).await?
    }
}

fn migrate(home: &Home, etcd: &Etcd, to: Kind) -> anyhow::Result<()> {
    let (mut file, mut shared) = (SqliteStore::open(&super::store_path(home))?, lead(etcd)?);
    let (moved, source, target, flag) = match to {
        Kind::Etcd => (rota_store::migrate(&mut file, &mut shared)?, "this home", "etcd", "with"),
        Kind::Sqlite => {
            (rota_store::migrate(&mut shared, &mut file)?, "etcd", "this home", "without")
        }
    };
    let moved = moved.with_context(|| {
        format!("{source} must hold a cluster, and {target} none; check --to, --etcd-prefix and ROTA_HOME")
    })?;
    _ = std::fs::remove_file(super::etcd_mark(home));
    output::note(format_args!("moved {moved} records; now start the manager {flag} --etcd"));
    Ok(())
}

fn lead(etcd: &Etcd) -> anyhow::Result<EtcdStore> {
    let began = Instant::now();
    while began.elapsed() < LEASE_TIME {
        if let Election::Won(store) = etcd.campaign(&Default::default())? {
            return Ok(store);
        }
        std::thread::sleep(LEASE_TIME / 50);
    }
    bail!("a manager leads the cluster in etcd; stop every manager first")
}
