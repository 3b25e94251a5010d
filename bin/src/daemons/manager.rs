//! `rota manager` and `rota router`: open the store and the listeners, and start the actors.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_agent::lock::Lock;
use rota_agent::machine;
use rota_client::home::Home;
use rota_manager::election::{self, Candidate};
use rota_manager::{Clock, Disk, Setup, Threads, idle, server};
use rota_model::units::Span;
use rota_model::{Invalid, Name, invalid};
use rota_protocol::agent::Runs;
use rota_protocol::tls;
use rota_providers::Host;
use rota_store::{Etcd, EtcdStore, SqliteStore};
use rustls::ServerConfig;

use super::etcd::EtcdFlags;
use super::listeners::Listeners;
use super::logging::start_logging;
use super::options::ManagerOptions;
use super::{files, seat};

/// Long enough for the last replies, and the keepers' last orders, to be written.
const FLUSH_TIME: Duration = Duration::from_millis(30);

// The arguments of `rota manager` and `rota router`.
#[derive(clap::Args)]
pub(crate) struct Manager {
    #[command(flatten)]
    options: ManagerOptions,
    #[command(flatten)]
    etcd: EtcdFlags,
}

/// Which of the two commands was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Manager,
    Router,
}

impl Manager {
    pub(crate) async fn run(self, role: Role) -> anyhow::Result<()> {
        start_logging();
        let options = self.options;
        let etcd = self.etcd.connect()?;
        let home = Home::from_env()?;
        let config_file = options.config_file(&home)?;
        let config = options.read_config(&home)?;
        rota_router::check_config(&config, role == Role::Router)?;
        check_store(&options, &home, etcd.is_some())?;
        let http_certificate = options.http_cert.as_deref().map(read_certificate).transpose()?;

        home.create("")?;
        if etcd.is_none() {
            seat::check_disk(&home)?;
        }
        seat::take(&home)?;
        let _manager_lock = lock_home(&home)?;
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
        let (disk, listeners) = match &etcd {
            None => {
                let disk = Disk::on_thread(SqliteStore::open(&files::sqlite_store(&home))?)?;
                (disk, Listeners::open(&options, &home, &config).await?)
            }
            Some(etcd) => {
                let listeners = Listeners::open(&options, &home, &config).await?;
                let store = stand_by(etcd, &home, &listeners).await?;
                actix_rt::spawn(election::step_down_after(store.term()));
                (Disk::on_thread(store)?, listeners)
            }
        };
        let _leader_lock = Lock::take(&files::leader_lock(&home))?;

        let setup = Setup {
            disk,
            clock: Clock::system(),
            config,
            config_file: Some(config_file.unwrap_or_else(|| files::default_config(&home))),
            owner: own_account(),
            addresses: listeners.addresses.clone(),
            web_url: listeners.web.as_ref().map(|web| web.url()),
            has_standbys: etcd.is_some(),
            host: this_host(&home)?,
            threads: Threads::start(),
            checks_invariants: false,
        };
        let manager = match role {
            Role::Manager => rota_manager::start(setup).await?,
            Role::Router => rota_router::start(setup).await?,
        };
        if let Some(etcd) = etcd {
            let manager = manager.clone();
            election::follow_managers(etcd, move |addresses| manager.set_addresses(addresses));
        } else {
            // It is there only if this home once tried --etcd.
            _ = fs::remove_file(files::manager_id(&home));
        }
        seat::publish(&home, manager.owner_login())?;
        let socket_paths: Vec<_> =
            listeners.sockets.iter().map(|socket| socket.path.clone()).collect();
        serve(&manager, listeners, http_certificate)?;
        if let Some(Span(period)) = options.idle_exit {
            actix_rt::spawn(idle::stop_when_idle(manager.clone(), own_account(), period));
        }

        manager.stopped().await;
        for path in socket_paths {
            // Clients take a missing socket to mean that the manager stopped on purpose.
            // One that stays only makes them wait longer.
            _ = fs::remove_file(path);
        }
        tokio::time::sleep(FLUSH_TIME).await;
        seat::release(&home);
        Ok(())
    }
}

/// What providers need to know of this machine. Their nodes take the jobs that this manager's own
/// agent would.
fn this_host(home: &Home) -> anyhow::Result<Host> {
    let is_root = nix::unistd::geteuid().is_root();
    Ok(Host {
        program: own_path()?,
        folder: files::provider_output(home),
        runs: if is_root { Runs::Everyone } else { Runs::Admins },
    })
}

/// This program's path, less the mark that Linux adds once its file is replaced, as by an upgrade.
fn own_path() -> anyhow::Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find this program's own file")?;
    let unmarked = path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
    Ok(unmarked.map_or(path.clone(), PathBuf::from))
}

fn own_account() -> Name {
    machine::account_name(nix::unistd::geteuid().as_raw())
}

/// Checks that the options suit the kind of store, and that the store suits the home.
fn check_store(options: &ManagerOptions, home: &Home, has_etcd: bool) -> Result<(), Invalid> {
    if has_etcd && options.listen.is_none() {
        return Err(invalid!("the other managers must reach this one; add --listen ADDR"));
    }
    if !has_etcd && files::uses_etcd(home) && !files::sqlite_store(home).exists() {
        return Err(invalid!(
            "this home's cluster is in etcd; add --etcd URLS, or move it with `rota store migrate`"
        ));
    }
    Ok(())
}

fn read_certificate(path: &Path) -> Result<ServerConfig, Invalid> {
    fs::read(path)
        .and_then(|pem| tls::server_config_from_pem(&pem))
        .map_err(|error| invalid!("{}: {error}", path.display()))
}

fn lock_home(home: &Home) -> anyhow::Result<Lock> {
    Lock::take(&files::manager_lock(home))?.with_context(|| {
        format!(
            "{} is in use by another manager that is already running; stop that one, or set \
             ROTA_HOME to another folder",
            home.0.display()
        )
    })
}

/// Returns once this manager leads. The caller holds the home's lock.
async fn stand_by(etcd: &Etcd, home: &Home, listeners: &Listeners) -> anyhow::Result<EtcdStore> {
    // After a step down, `ps` would call this process `exe`. Nothing depends on the name.
    _ = nix::sys::prctl::set_name(c"rota");
    let id_file = files::manager_id(home);
    if !id_file.exists() {
        fs::write(&id_file, uuid::Uuid::new_v4().to_string())?;
    }
    let candidate = Candidate {
        id: fs::read_to_string(id_file)?,
        addresses: listeners.addresses.clone(),
        web_address: listeners.web.as_ref().map(|web| web.address.clone()),
        owner: own_account(),
        account_name: machine::account_name,
        sockets: listeners.sockets.iter().map(|socket| &socket.listener).collect(),
        network: listeners.network.as_ref(),
        web: listeners.web.as_ref().map(|web| &web.listener),
    };
    Ok(candidate.stand_by(etcd.clone()).await?)
}

/// Starts answering on every listener. TLS and HTTP each get a thread of their own.
fn serve(
    manager: &rota_manager::Manager,
    listeners: Listeners,
    http_certificate: Option<ServerConfig>,
) -> anyhow::Result<()> {
    for socket in listeners.sockets {
        actix_rt::spawn(server::serve_unix(
            manager.clone(),
            socket.listener,
            machine::account_name,
        ));
    }
    if let Some(listener) = listeners.network {
        let manager = manager.clone();
        // A tokio listener belongs to the thread that made it.
        let listener = listener.into_std()?;
        actix_rt::Arbiter::new().spawn_fn(|| {
            actix_rt::spawn(async {
                server::serve_tls(manager, tokio::net::TcpListener::from_std(listener)?).await
            });
        });
    }
    if let Some(web) = listeners.web {
        let tls = match http_certificate {
            None if web.is_https => Some(manager.identity().server_config()?),
            given => given,
        };
        rota_web::serve(manager.clone(), web.listener.into_std()?, tls)?;
    }
    Ok(())
}
