//! A client of the manager's web pages, over real HTTP on loopback.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, ensure};
use rota_protocol::calls::IssueToken;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::manager::Manager;

pub(crate) const PAGES: [&str; 5] = ["/", "/jobs", "/nodes", "/pools", "/reservations"];
/// The attribute in which a page tells its script when to fetch it again.
const REFRESH_ATTRIBUTE: &str = "data-refresh-ms=\"";
/// Browsers open their pages at random points within this time.
const OPENING_TIME: Duration = Duration::from_millis(1500);

/// Where a manager serves HTTP, and a token that it accepts.
#[derive(Clone)]
pub(crate) struct Site {
    address: SocketAddr,
    token: String,
}

impl Site {
    /// Has the manager serve its pages, and returns once it answers.
    pub(crate) async fn open(manager: &Manager) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let token = manager.call(IssueToken::default()).await?.reveal();
        let site = Self { address: listener.local_addr()?, token };
        manager.serve_web(listener)?;
        site.fetch("/healthz").await?;
        Ok(site)
    }

    /// Keeps one page open, as a browser would.
    pub(crate) async fn browse(self, path: &str) -> anyhow::Result<()> {
        tokio::time::sleep(OPENING_TIME.mul_f64(fastrand::f64())).await;
        loop {
            let page = self.fetch(path).await?;
            let (_, rest) = page.split_once(REFRESH_ATTRIBUTE).context("it does not refresh")?;
            let (pause_ms, _) = rest.split_once('"').context("it is cut short")?;
            tokio::time::sleep(Duration::from_millis(pause_ms.parse()?)).await;
        }
    }

    /// Returns the whole response.
    pub(crate) async fn fetch(&self, path: &str) -> anyhow::Result<String> {
        let token = &self.token;
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n"
        );
        let mut stream = TcpStream::connect(self.address).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut response = Vec::new();
        stream.read_to_end(&mut response).await?;
        ensure!(response.starts_with(b"HTTP/1.1 200"), "{path} failed");
        Ok(String::from_utf8(response)?)
    }
}
