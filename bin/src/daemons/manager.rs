use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_agent::lock::Lock;
use rota_agent::machine;
use rota_client::home::Home;
use rota_manager::service::Serve;
use rota_manager::{Clock, Cluster, Disk, Setup, server};
use rota_model::units::Span;
use rota_model::{Invalid, invalid};
use rota_protocol::calls::{GetStatus, ListSchedules, Shutdown};
use rota_protocol::tls;
use rota_store::SqliteStore;

use super::etcd::EtcdFlags;
use super::failover;
use super::listeners::Listeners;
use crate::admin::read_config;

const CONFIG_FILE: &str = "rota.toml";

#[derive(clap::Args)]
pub(crate) struct Manager {
    #[command(flatten)]
    options: ManagerOptions,
    #[command(flatten)]
    etcd: EtcdFlags,
}

#[derive(clap::Args, Default)]
pub(crate) struct ManagerOptions {
    /// [default: rota.toml in ROTA_HOME, if it is there]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Take agents and clients from other machines, over TLS
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(super) listen: Option<SocketAddr>,
    /// Where tickets say that the manager is [default: --listen, or this machine's name]
    #[arg(long, value_name = "ADDR", requires = "listen")]
    pub(super) advertise: Vec<String>,
    /// Serve the web pages, the REST API and metrics; over HTTPS unless the address is loopback
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(super) http: Option<SocketAddr>,
    /// A PEM file with the certificates and the key for HTTPS [default: the cluster's own]
    #[arg(long, value_name = "FILE", requires = "http")]
    pub(super) http_cert: Option<PathBuf>,
    /// Stop after this long with no job and no schedule
    #[arg(long, value_name = "DURATION")]
    pub(super) idle_exit: Option<Span>,
}

fn socket_address(text: &str) -> Result<SocketAddr, Invalid> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| invalid!("write an address and a port, such as 0.0.0.0:7411"))
}

impl ManagerOptions {
    pub(super) fn config_file(&self, home: &Home) -> std::io::Result<Option<PathBuf>> {
        let default = Some(home.0.join(CONFIG_FILE)).filter(|path| path.exists());
        self.config.as_ref().or(default.as_ref()).map(std::path::absolute).transpose()
    }
}

impl Manager {
    pub(crate) async fn run(self, is_router: bool) -> anyhow::Result<()> {
        super::start_logging();
        let (options, etcd, home) = (self.options, self.etcd.connect()?, Home::from_env()?);
        let config_file = options.config_file(&home)?;
        let config = config_file.as_deref().map(read_config).transpose()?.unwrap_or_default();
        rota_manager::check_config(&config, is_router)?;
        if etcd.is_some() && options.listen.is_none() {
            return Err(
                invalid!("the other managers must reach this one; add --listen ADDR").into()
            );
        }
        if etcd.is_none() && super::etcd_mark(&home).exists() && !super::store_path(&home).exists()
        {
            return Err(invalid!("this home's cluster is in etcd; add --etcd URLS, or move it with `rota store migrate`").into());
        }
        let read_pem = |path: &PathBuf| {
            fs::read(path)
                .and_then(|pem| tls::server_config_from_pem(&pem))
                .map_err(|it| invalid!("{}: {it}", path.display()))
        };
        let operators_tls = options.http_cert.as_ref().map(read_pem).transpose()?;

        home.create("")?;
        let _lock = Lock::take(&super::manager_lock(&home))?.with_context(|| {
            format!("{} is in use by another manager that is already running; stop that one, or set ROTA_HOME to another folder", home.0.display())
        })?;
        let most_files = getrlimit(Resource::RLIMIT_NOFILE)?.1;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let open = || Listeners::open(&options, &home, &config);
        let (disk, listeners) = match &etcd {
            None => {
                (Disk::on_thread(SqliteStore::open(&super::store_path(&home))?)?, open().await?)
            }
            Some(etcd) => {
                let listeners = open().await?;
                let store = failover::stand_by(etcd, &home, &listeners).await?;
                actix_rt::spawn(failover::step_down_after(store.term()));
                (Disk::on_thread(store)?, listeners)
            }
        };
        let _lead = Lock::take(&super::leader_lock(&home))?;
        let Listeners { sockets, network, addresses, web, web_url } = listeners;
        let cluster = rota_manager::start(Setup {
            disk,
            clock: Clock::system(),
            config,
            config_file: Some(config_file.unwrap_or_else(|| home.0.join(CONFIG_FILE))),
            owner: super::own_account(),
            addresses,
            web_url: web_url.clone(),
            has_standbys: etcd.is_some(),
            planning: Some(actix_rt::Arbiter::new().handle()),
        })
        .await?;
        match etcd {
            Some(etcd) => failover::follow_managers(etcd, cluster.clone()),
            // A try with --etcd may have left it.
            None => _ = fs::remove_file(super::etcd_mark(&home)),
        }

        let (sockets, paths): (Vec<_>, Vec<_>) = sockets.into_iter().unzip();
        for socket in sockets {
            actix_rt::spawn(server::serve_unix(cluster.clone(), socket, machine::account_name));
        }
        if let Some(listener) = network {
            let (cluster, listener) = (cluster.clone(), listener.into_std()?);
            actix_rt::Arbiter::new().spawn_fn(|| {
                actix_rt::spawn(async {
                    server::serve_tls(cluster, tokio::net::TcpListener::from_std(listener)?).await
                });
            });
        }
        if let Some((listener, url)) = web.zip(web_url) {
            let tls = url
                .starts_with("https")
                .then(|| operators_tls.map_or_else(|| cluster.identity.server_config(), Ok));
            rota_web::serve(cluster.clone(), listener.into_std()?, tls.transpose()?)?;
        }
        if let Some(Span(patience)) = options.idle_exit {
            actix_rt::spawn(stop_when_idle(cluster.clone(), patience));
        }

        cluster.stopped().await;
        paths.iter().for_each(|path| _ = fs::remove_file(path));
        // Long enough for the last replies, and the keepers' last orders, to be written.
        tokio::time::sleep(Duration::from_millis(30)).await;
        Ok(())
    }
}

async fn stop_when_idle(cluster: Arc<Cluster>, patience: Duration) -> anyhow::Result<()> {
    const CHECKS: u32 = 10;
    let (owner, mut idle_checks, mut last_seen) = (cluster.caller(super::own_account()), 0, None);
    loop {
        tokio::time::sleep(patience / CHECKS).await;
        let jobs = GetStatus {}.serve(&cluster, &owner).await?.jobs;
        let has_plans = ListSchedules {}.serve(&cluster, &owner).await?.iter().any(|it| !it.paused);
        let is_idle =
            !has_plans && jobs.pending + jobs.running == 0 && last_seen.replace(jobs) == Some(jobs);
        idle_checks = if is_idle { idle_checks + 1 } else { 0 };
        if idle_checks >= CHECKS && (Shutdown { kill: false }).serve(&cluster, &owner).await.is_ok()
        {
            tracing::info!("stopping, since there has been no job for a while");
            return Ok(());
        }
    }
}
