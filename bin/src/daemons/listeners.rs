//! Where a manager can be reached.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use rota_agent::machine;
use rota_client::home::Home;
use rota_model::config::Config;
use rota_protocol::endpoint::short_path;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::options::ManagerOptions;

/// Every node of a large cluster may dial at once after a restart.
const BACKLOG: u32 = 4096;
const OWNER_ONLY: u32 = 0o600;
const EVERYONE: u32 = 0o666;

/// All that a manager listens on. Clients that connect while its store loads wait in their queues.
pub(super) struct Listeners {
    /// The home's own socket, and the `shared_socket` if there is one.
    pub(super) sockets: Vec<Socket>,
    /// For `--listen`.
    pub(super) network: Option<TcpListener>,
    /// Where tickets say that `network` is.
    pub(super) addresses: Vec<String>,
    /// For `--http`.
    pub(super) web: Option<WebListener>,
}

impl Listeners {
    pub(super) async fn open(
        options: &ManagerOptions,
        home: &Home,
        config: &Config,
    ) -> anyhow::Result<Self> {
        let network = options.listen.map(listen).transpose()?;
        let addresses = match &network {
            Some(listener) => addresses(&options.advertise, listener.local_addr()?),
            None => Vec::new(),
        };
        let has_certificate = options.http_cert.is_some();
        let web =
            options.http.map(|address| WebListener::open(address, has_certificate)).transpose()?;
        let mut sockets = vec![Socket::open(home.socket(), OWNER_ONLY).await?];
        if let Some(path) = &config.shared_socket {
            sockets.push(Socket::open(path.clone(), EVERYONE).await?);
        }
        Ok(Self { sockets, network, addresses, web })
    }
}

/// A Unix socket, and where it is.
pub(super) struct Socket {
    pub(super) listener: UnixListener,
    pub(super) path: PathBuf,
}

impl Socket {
    async fn open(path: PathBuf, mode: u32) -> anyhow::Result<Self> {
        let listener = replace_socket(&path, mode)
            .await
            .with_context(|| format!("cannot make the socket {}", path.display()))?;
        Ok(Self { listener, path })
    }
}

/// Takes the old socket's place in one step, so that no client finds it missing and gives up.
async fn replace_socket(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let draft = path.with_extension("new");
    // It is there only after a crash, and if it stays the bind says so.
    _ = fs::remove_file(&draft);
    let listener = short_path(&draft, async |path| UnixListener::bind(path)).await?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(mode))?;
    fs::rename(&draft, path)?;
    Ok(listener)
}

/// The listener for the web pages and the REST API.
pub(super) struct WebListener {
    pub(super) listener: TcpListener,
    /// The host and the port that a browser should use.
    pub(super) address: String,
    pub(super) is_https: bool,
}

impl WebListener {
    fn open(wanted: SocketAddr, has_certificate: bool) -> anyhow::Result<Self> {
        let listener = listen(wanted)?;
        let bound = listener.local_addr()?;
        let address = if bound.ip().is_unspecified() {
            by_host_name(bound.port())
        } else {
            bound.to_string()
        };
        Ok(Self { listener, address, is_https: has_certificate || !bound.ip().is_loopback() })
    }

    pub(super) fn url(&self) -> String {
        let scheme = if self.is_https { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }
}

/// Where others reach a listener: as `advertised`, or else at each address that it is bound to.
pub(super) fn addresses(advertised: &[String], bound: SocketAddr) -> Vec<String> {
    let port = bound.port();
    if !advertised.is_empty() {
        return advertised.iter().map(|address| with_default_port(address, port)).collect();
    }
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let by_ip =
        machine::own_addresses().into_iter().map(|ip| SocketAddr::new(ip, port).to_string());
    by_ip.chain([by_host_name(port)]).collect()
}

fn with_default_port(address: &str, port: u16) -> String {
    // The last group of a bare IPv6 address would pass for a port.
    if let Ok(ip) = address.parse::<IpAddr>() {
        return SocketAddr::new(ip, port).to_string();
    }
    let has_port = address.rsplit_once(':').is_some_and(|(_, end)| end.parse::<u16>().is_ok());
    if has_port { address.to_owned() } else { format!("{address}:{port}") }
}

fn by_host_name(port: u16) -> String {
    format!("{}:{port}", machine::host_name())
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    let listening = socket.bind(address).and_then(|()| socket.listen(BACKLOG));
    listening.with_context(|| format!("cannot listen on {address}; choose another port"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_gets_a_port_if_it_has_none() {
        for (given, whole) in [
            ("head", "head:7411"),
            ("head:80", "head:80"),
            ("192.0.2.1", "192.0.2.1:7411"),
            ("2001:db8::1", "[2001:db8::1]:7411"),
            ("[2001:db8::1]", "[2001:db8::1]:7411"),
            ("[2001:db8::1]:80", "[2001:db8::1]:80"),
        ] {
            assert_eq!(with_default_port(given, 7411), whole);
        }
    }
}
