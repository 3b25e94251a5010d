//! Where a manager can be reached.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rota_agent::machine;
use rota_client::home::Home;
use rota_model::config::Config;
use rota_protocol::endpoint::short_path;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::manager::ManagerOptions;

/// Every node of a large cluster may dial at once after a restart.
const BACKLOG: u32 = 4096;

/// Clients that connect while the store loads wait in their queues.
pub(super) struct Listeners {
    pub(super) sockets: Vec<(UnixListener, PathBuf)>,
    pub(super) network: Option<TcpListener>,
    pub(super) addresses: Vec<String>,
    pub(super) web: Option<TcpListener>,
    pub(super) web_url: Option<String>,
}

impl Listeners {
    pub(super) async fn open(
        options: &ManagerOptions,
        home: &Home,
        config: &Config,
    ) -> anyhow::Result<Self> {
        let bound =
            |listener: &Option<TcpListener>| listener.as_ref().and_then(|it| it.local_addr().ok());
        let (network, web) =
            (options.listen.map(listen).transpose()?, options.http.map(listen).transpose()?);
        let mut sockets = vec![(bind(&home.socket(), 0o600).await?, home.socket())];
        if let Some(path) = &config.shared_socket {
            sockets.push((bind(path, 0o666).await?, path.clone()));
        }
        let addresses =
            bound(&network).map(|it| addresses(&options.advertise, it)).unwrap_or_default();
        let web_url = bound(&web).map(|it| web_url(it, options.http_cert.is_some()));
        Ok(Self { sockets, network, addresses, web, web_url })
    }
}

fn web_url(bound: SocketAddr, has_certificate: bool) -> String {
    let scheme = if bound.ip().is_loopback() && !has_certificate { "http" } else { "https" };
    match bound.ip().is_unspecified() {
        true => format!("{scheme}://{}:{}", machine::host_name(), bound.port()),
        false => format!("{scheme}://{bound}"),
    }
}

pub(super) fn addresses(advertised: &[String], bound: SocketAddr) -> Vec<String> {
    let with_port = |address: &String| {
        let has_port = address.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
        if has_port { address.clone() } else { format!("{address}:{}", bound.port()) }
    };
    match advertised {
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

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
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
