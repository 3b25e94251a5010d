//! A client of the manager's web pages, over real HTTP on loopback.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::ensure;
use rota_protocol::calls::IssueToken;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::manager::Manager;

pub(crate) const PAGES: [&str; 5] = ["/", "/jobs", "/nodes", "/pools", "/reservations"];
/// A page's script refreshes it at this period, or more slowly if it is large.
const REFRESH_PERIOD: Duration = Duration::from_millis(1500);
const REFRESH_BYTES_PER_MS: u64 = 50;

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

    /// Keeps one page open, as a browser would, starting at a random point of its period.
    pub(crate) async fn browse(self, page: &str) -> anyhow::Result<()> {
        tokio::time::sleep(REFRESH_PERIOD.mul_f64(fastrand::f64())).await;
        loop {
            let bytes = self.fetch(page).await?;
            let pause = REFRESH_PERIOD.max(Duration::from_millis(bytes / REFRESH_BYTES_PER_MS));
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns the response's size in bytes.
    pub(crate) async fn fetch(&self, path: &str) -> anyhow::Result<u64> {
        let token = &self.token;
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n"
        );
        let mut stream = TcpStream::connect(self.address).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut response = Vec::new();
        stream.read_to_end(&mut response).await?;
        ensure!(response.starts_with(b"HTTP/1.1 200"), "{path} failed");
        Ok(response.len() as u64)
    }
}
