use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_agent::machine;
use rota_client::home::Home;
use rota_manager::service::Serve;
use rota_manager::{Clock, Cluster, Disk, Setup, server};
use rota_model::units::Span;
use rota_model::{Invalid, invalid};
use rota_protocol::calls::{GetStatus, Shutdown};
use rota_protocol::handshake::short_path;
use rota_protocol::tls;
use rota_store::SqliteStore;
use tokio::net::{TcpSocket, UnixListener};

use crate::admin::read_config;

/// Every node of a large cluster may dial at once after a restart.
const BACKLOG: u32 = 4096;

#[derive(clap::Args, Default)]
pub(crate) struct Manager {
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
    /// Stop after this long with no job
    #[arg(long, value_name = "DURATION")]
    pub(super) idle_exit: Option<Span>,
}

fn socket_address(text: &str) -> Result<SocketAddr, Invalid> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| invalid!("write an address and a port, such as 0.0.0.0:7411"))
}

impl Manager {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        super::start_logging();
        let home = Home::from_env()?;
        let config_file = self.config_file(&home)?;
        let config = config_file.as_deref().map(read_config).transpose()?.unwrap_or_default();
        home.create("")?;
        let store = SqliteStore::open(&super::store_path(&home))?;
        let most_files = getrlimit(Resource::RLIMIT_NOFILE)?.1;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        // Clients that connect while the store loads wait in the listeners' queues.
        let network = self.listen.map(listen).transpose()?;
        let addresses =
            network.as_ref().map(|it| it.local_addr()).transpose()?.map(|it| self.addresses(it));
        let web = self.http.map(listen).transpose()?;
        let web_url =
            web.as_ref().map(|it| it.local_addr()).transpose()?.map(|bound| self.web_url(bound));
        let read_pem = |path: &PathBuf| {
            fs::read(path)
                .and_then(|pem| tls::server_config_from_pem(&pem))
                .map_err(|it| invalid!("{}: {it}", path.display()))
        };
        let operators_tls = self.http_cert.as_ref().map(read_pem).transpose()?;
        let mut sockets = vec![(bind(&home.socket(), 0o600).await?, home.socket())];
        if let Some(path) = &config.shared_socket {
            sockets.push((bind(path, 0o666).await?, path.clone()));
        }
        let cluster = rota_manager::start(Setup {
            disk: Disk::on_thread(store)?,
            clock: Clock::system(),
            config,
            config_file,
            owner: super::own_account(),
            addresses: addresses.unwrap_or_default(),
            web_url: web_url.clone(),
            planning: Some(actix_rt::Arbiter::new().handle()),
        })
        .await?;

        let (listeners, paths): (Vec<_>, Vec<_>) = sockets.into_iter().unzip();
        for listener in listeners {
            actix_rt::spawn(server::serve_unix(cluster.clone(), listener, machine::account_name));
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
        if let Some(Span(patience)) = self.idle_exit {
            actix_rt::spawn(stop_when_idle(cluster.clone(), patience));
        }
        cluster.stopped().await;
        paths.iter().for_each(|path| _ = fs::remove_file(path));
        // Long enough for the last replies, and the keepers' last orders, to be written.
        tokio::time::sleep(Duration::from_millis(30)).await;
        Ok(())
    }

    fn web_url(&self, bound: SocketAddr) -> String {
        let scheme =
            if bound.ip().is_loopback() && self.http_cert.is_none() { "http" } else { "https" };
        match bound.ip().is_unspecified() {
            true => format!("{scheme}://{}:{}", machine::host_name(), bound.port()),
            false => format!("{scheme}://{bound}"),
        }
    }

    pub(super) fn config_file(&self, home: &Home) -> std::io::Result<Option<PathBuf>> {
        let default = Some(home.0.join("rota.toml")).filter(|path| path.exists());
        self.config.as_ref().or(default.as_ref()).map(std::path::absolute).transpose()
    }

    pub(super) fn addresses(&self, bound: SocketAddr) -> Vec<String> {
        let with_port = |address: &String| match address
            .rsplit_once(':')
            .is_some_and(|it| it.1.parse::<u16>().is_ok())
        {
            true => address.clone(),
            false => format!("{address}:{}", bound.port()),
        };
        match &self.advertise[..] {
            [] if bound.ip().is_unspecified() => {
                let own = machine::own_addresses()
                    .into_iter()
                    .map(|ip| SocketAddr::new(ip, bound.port()).to_string());
                own.chain([format!("{}:{}", machine::host_name(), bound.port())]).collect()
            }
            [] => vec![bound.to_string()],
            given => given.iter().map(with_port).collect(),
        }
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listening = socket.bind(address).and_then(|()| socket.listen(BACKLOG));
    listening.with_context(|| format!("cannot listen on {address}; choose another port"))
}

/// Takes the old socket's place in one step, so that no client finds it missing and gives up.
async fn bind(path: &Path, mode: u32) -> anyhow::Result<UnixListener> {
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    let bound = async {
        let listener = short_path(&draft, async |path| UnixListener::bind(path)).await?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(mode))?;
        fs::rename(&draft, path).map(|()| listener)
    };
    bound.await.with_context(|| format!("cannot make the socket {}", path.display()))
}

async fn stop_when_idle(cluster: Arc<Cluster>, patience: Duration) -> anyhow::Result<()> {
    const CHECKS: u32 = 10;
    let (owner, mut idle_checks, mut last_seen) = (cluster.caller(super::own_account()), 0, None);
    loop {
        tokio::time::sleep(patience / CHECKS).await;
        let jobs = GetStatus {}.serve(&cluster, &owner).await?.jobs;
        let is_idle = jobs.pending + jobs.running == 0 && last_seen.replace(jobs) == Some(jobs);
        idle_checks = if is_idle { idle_checks + 1 } else { 0 };
        if idle_checks >= CHECKS && (Shutdown { kill: false }).serve(&cluster, &owner).await.is_ok()
        {
            tracing::info!("stopping, since there has been no job for a while");
            return Ok(());
        }
    }
}
