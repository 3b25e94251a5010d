//! Reaching etcd: its members in turn, TLS, and signing in.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::Runtime;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};

use super::messages::{Authenticate, Entry, Range, Rpc};
use crate::StoreError;

/// Records in one read.
const PAGE: usize = 4096;
pub(super) const CALL_TIME: Duration = Duration::from_secs(1);

/// Its own thread, so that a busy manager still renews its lease.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("etcd").enable_all().build().expect("a thread can start")
});

#[derive(Clone, Default)]
pub struct EtcdOptions {
    pub urls: Vec<String>,
    /// Keeps several clusters apart in one etcd.
    pub prefix: String,
    /// In PEM: who vouches for etcd, and this client's certificate and key.
    pub authority: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A name and a password.
    pub login: Option<(String, String)>,
    /// etcd's `--quota-backend-bytes`, which it does not tell its clients.
    pub quota_bytes: u64,
}

#[derive(Clone)]
pub struct Etcd(Arc<Shared>);

struct Shared {
    options: EtcdOptions,
    members: Vec<Channel>,
    /// Moves on from a member that fails.
    turn: AtomicUsize,
    token: Mutex<Option<AsciiMetadataValue>>,
}

impl Etcd {
    /// Nothing is dialled yet. An error says what is wrong with the options.
    pub fn new(options: EtcdOptions) -> Result<Self, String> {
        let _within = RUNTIME.enter();
        let dial =
            |url: &String| channel(url, &options).map_err(|it| format!("--etcd {url}: {it}"));
        let members = options.urls.iter().map(dial).collect::<Result<_, _>>()?;
        let (turn, token) = Default::default();
        Ok(Self(Arc::new(Shared { options, members, turn, token })))
    }

    pub(super) fn options(&self) -> &EtcdOptions {
        &self.0.options
    }

    pub(super) fn name(&self) -> String {
        self.options().urls.join(",")
    }

    pub(super) fn key(&self, table: &str, rest: &[u8]) -> Vec<u8> {
        [self.options().prefix.trim_end_matches('/').as_bytes(), b"/", table.as_bytes(), rest]
            .concat()
    }

    /// Tries each member once.
    pub(super) fn call<R: Rpc>(&self, request: &R) -> Result<R::Reply, StoreError> {
        let mut outcome = self.call_once(request, CALL_TIME);
        for _ in 1..self.0.members.len() {
            if let Err(StoreError::Unavailable { .. }) = outcome {
                outcome = self.call_once(request, CALL_TIME);
            }
        }
        outcome
    }

    pub(super) fn call_once<R: Rpc>(
        &self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, StoreError> {
        let turn = self.0.turn.load(Ordering::Relaxed);
        let member = &self.0.members[turn % self.0.members.len()];
        let signed_in = async {
            match self.send(member, request.clone()).await {
                Err(status) if wants_token(&status) && self.options().login.is_some() => {
                    self.sign_in(member).await?;
                    self.send(member, request.clone()).await
                }
                outcome => outcome,
            }
        };
        let outcome = RUNTIME.block_on(async { tokio::time::timeout(patience, signed_in).await });
        outcome.unwrap_or_else(|_| Err(Status::unavailable("no answer in time"))).map_err(
            |status| {
                _ = self.0.turn.compare_exchange(
                    turn,
                    turn + 1,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
                self.explain(&status)
            },
        )
    }

    async fn sign_in(&self, member: &Channel) -> Result<(), Status> {
        let (name, password) = self.options().login.clone().unwrap_or_default();
        *self.token() = None;
        let reply = self.send(member, Authenticate { name, password }).await?;
        *self.token() = reply.token.parse().ok();
        Ok(())
    }

    fn token(&self) -> std::sync::MutexGuard<'_, Option<AsciiMetadataValue>> {
        self.0.token.lock().expect("nothing panics while it holds the token")
    }

    async fn send<R: Rpc>(&self, member: &Channel, message: R) -> Result<R::Reply, Status> {
        let mut request = tonic::Request::new(message);
        if let Some(token) = self.token().clone() {
            request.metadata_mut().insert("token", token);
        }
        let mut grpc =
            tonic::client::Grpc::new(member.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = R::PATH.try_into().expect("the paths are fixed");
        Ok(grpc.unary(request, path, tonic_prost::ProstCodec::default()).await?.into_inner())
    }

    fn explain(&self, status: &Status) -> StoreError {
        let root =
            std::iter::successors(std::error::Error::source(status), |it| it.source()).last();
        let (store, cause) =
            (self.name(), root.map_or(status.message().into(), |it| it.to_string()));
        match status.code() {
            Code::ResourceExhausted if cause.contains("space") => StoreError::OverQuota { store },
            Code::PermissionDenied | Code::InvalidArgument => StoreError::Refused { store, cause },
            _ => {
                let cause = format!("{cause}; etcd is out of reach, or has no quorum");
                StoreError::Unavailable { store, cause }
            }
        }
    }
}

/// A token lasts five minutes, or until etcd's users change.
fn wants_token(status: &Status) -> bool {
    status.code() == Code::Unauthenticated
        || ["user name is empty", "revision of auth store is old", "permission denied"]
            .iter()
            .any(|cause| status.message().contains(cause))
}

fn channel(url: &str, options: &EtcdOptions) -> Result<Channel, Box<dyn std::error::Error>> {
    let mut endpoint = Endpoint::from_shared(url.to_owned())?
        .connect_timeout(CALL_TIME)
        // etcd hangs up on a client that pings more often than every five seconds.
        .http2_keep_alive_interval(Duration::from_secs(6))
        .keep_alive_timeout(Duration::from_secs(2));
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match (endpoint.uri().scheme_str(), &options.authority) {
        (Some("https"), Some(authority)) => {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            if let Some((certificate, key)) = &options.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            endpoint = endpoint.tls_config(tls)?;
        }
        (Some("https"), None) => Err("add --etcd-ca FILE, which says who vouches for etcd")?,
        (Some("http"), None) if is_loopback => {}
        (Some("http"), None) => Err("only a loopback address may go without TLS; use https://")?,
        (Some("http"), Some(_)) => Err("certificates are for https:// alone")?,
        _ => Err("write a URL such as https://etcd1:2379")?,
    }
    Ok(endpoint.connect_lazy())
}

/// Reads up to `limit` entries, a page at a time, whose keys start with `prefix`, from `first.key` on.
pub(super) fn read_pages(
    prefix: &[u8],
    first: Range,
    limit: usize,
    mut read: impl FnMut(&Range) -> Result<super::messages::Found, StoreError>,
) -> Result<Vec<Entry>, StoreError> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == u8::MAX).is_some() {}
    end.last_mut().into_iter().for_each(|last| *last += 1);
    let mut range = Range { key: first.key.clone().max(prefix.to_vec()), end, ..first };
    let mut entries = Vec::new();
    while entries.len() < limit && range.key < range.end {
        range.limit = PAGE.min(limit - entries.len()) as i64;
        let page = read(&range)?;
        let next = page.entries.last().filter(|_| page.more).map(|it| [&it.key[..], &[0]].concat());
        entries.extend(page.entries);
        let Some(next) = next else { break };
        range.key = next;
    }
    Ok(entries)
}
