//! Reaching etcd: its members in turn, TLS, and signing in.

use std::error::Error;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use tokio::runtime::Runtime;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};

use super::messages::{Authenticate, Entry, Found, Range, Rpc};
use crate::StoreError;
use crate::store::key_after;

/// Entries in one read.
const PAGE_ENTRIES: usize = 4096;
/// How long one member has to answer.
pub(super) const CALL_TIME: Duration = Duration::from_secs(1);
/// How often a connection is pinged. etcd hangs up on a client that pings within five seconds.
const PING_PERIOD: Duration = Duration::from_secs(6);
/// How long a ping may go unanswered.
const PING_TIME: Duration = Duration::from_secs(2);

/// Runs all calls to etcd. It has its own thread, so that a busy manager still renews its lease.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("etcd").enable_all().build().expect("a thread can start")
});

/// How to reach an etcd cluster, and where in it to keep the records.
#[derive(Clone, Default)]
pub struct EtcdOptions {
    pub urls: Vec<String>,
    /// Keeps several clusters apart in one etcd.
    pub prefix: String,
    /// In PEM, the certificate that vouches for etcd.
    pub authority: Option<Vec<u8>>,
    /// In PEM, this client's certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A name and a password.
    pub login: Option<(String, String)>,
    /// etcd's `--quota-backend-bytes`, which it tells its clients only from 3.6 on.
    pub quota_bytes: u64,
}

/// A client of an etcd cluster. Its clones share its connections, and every call blocks.
#[derive(Clone)]
pub struct Etcd(Arc<Shared>);

struct Shared {
    options: EtcdOptions,
    members: Vec<Channel>,
    /// How many times a member has failed. It picks the member to call, round and round.
    failures: AtomicUsize,
    /// From the last time that this client signed in.
    token: Mutex<Option<AsciiMetadataValue>>,
}

impl Etcd {
    /// Checks the options, and dials nothing yet. An error says what is wrong with them.
    pub fn new(options: EtcdOptions) -> Result<Self, String> {
        let _within_runtime = RUNTIME.enter();
        let mut members = Vec::new();
        for url in &options.urls {
            members.push(channel(url, &options).map_err(|error| format!("--etcd {url}: {error}"))?);
        }
        let shared =
            Shared { options, members, failures: AtomicUsize::new(0), token: Mutex::new(None) };
        Ok(Self(Arc::new(shared)))
    }

    pub(super) fn options(&self) -> &EtcdOptions {
        &self.0.options
    }

    /// What errors call this store.
    pub(super) fn name(&self) -> String {
        self.options().urls.join(",")
    }

    /// The whole key in etcd for `rest`, within one of the cluster's [tables](super::keys).
    pub(super) fn key(&self, table: &str, rest: &[u8]) -> Vec<u8> {
        let prefix = self.options().prefix.trim_end_matches('/');
        [prefix.as_bytes(), b"/", table.as_bytes(), rest].concat()
    }

    /// Makes a request of each member in turn, until one answers.
    pub(super) fn call<R: Rpc>(&self, request: &R) -> Result<R::Reply, StoreError> {
        let other_members = self.0.members.len() - 1;
        let at_once =
            ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(other_members);
        let try_once = || self.call_once(request, CALL_TIME);
        try_once.retry(at_once).when(StoreError::is_unavailable).call()
    }

    /// Makes a request of one member. If that fails, the next call goes to another.
    pub(super) fn call_once<R: Rpc>(
        &self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, StoreError> {
        let Shared { members, failures, .. } = &*self.0;
        let failures_before = failures.load(Ordering::Relaxed);
        let member = &members[failures_before % members.len()];
        let outcome = RUNTIME.block_on(async {
            let timed = tokio::time::timeout(patience, self.send_signed_in(member, request)).await;
            timed.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")))
        });
        outcome.map_err(|status| {
            // Threads that fail on the same member move on by one between them, not by one each.
            failures.fetch_max(failures_before + 1, Ordering::Relaxed);
            self.explain(&status)
        })
    }

    /// Sends a request, and if it needs a new token, gets one and sends it again.
    async fn send_signed_in<R: Rpc>(
        &self,
        member: &Channel,
        request: &R,
    ) -> Result<R::Reply, Status> {
        match self.send(member, request.clone()).await {
            Err(status) if wants_token(&status) && self.options().login.is_some() => {
                self.sign_in(member).await?;
                self.send(member, request.clone()).await
            }
            outcome => outcome,
        }
    }

    async fn sign_in(&self, member: &Channel) -> Result<(), Status> {
        let (name, password) = self.options().login.clone().unwrap_or_default();
        *self.token() = None;
        let reply = self.send(member, Authenticate { name, password }).await?;
        *self.token() = reply.token.parse().ok();
        Ok(())
    }

    fn token(&self) -> MutexGuard<'_, Option<AsciiMetadataValue>> {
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

    /// Turns etcd's error into one that names the fix.
    fn explain(&self, status: &Status) -> StoreError {
        let store = self.name();
        let cause = match std::iter::successors(status.source(), |&error| error.source()).last() {
            Some(root_cause) => root_cause.to_string(),
            None => status.message().to_owned(),
        };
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

/// Whether signing in afresh might help. A token lasts five minutes, or until etcd's users change.
fn wants_token(status: &Status) -> bool {
    status.code() == Code::Unauthenticated
        || ["user name is empty", "revision of auth store is old", "permission denied"]
            .iter()
            .any(|cause| status.message().contains(cause))
}

/// A connection to one member, which is made when it is first used.
fn channel(url: &str, options: &EtcdOptions) -> Result<Channel, Box<dyn Error>> {
    let mut endpoint = Endpoint::from_shared(url.to_owned())?
        .connect_timeout(CALL_TIME)
        .http2_keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_TIME);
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
        (Some("https"), None) => {
            return Err("add --etcd-ca FILE, which says who vouches for etcd".into());
        }
        (Some("http"), None) if is_loopback => {}
        (Some("http"), None) => {
            return Err("only a loopback address may go without TLS; use https://".into());
        }
        (Some("http"), Some(_)) => return Err("certificates are for https:// alone".into()),
        _ => return Err("write a URL such as https://etcd1:2379".into()),
    }
    Ok(endpoint.connect_lazy())
}

/// Reads up to `limit` entries, a page at a time, whose keys start with `prefix`, from `first.key`
/// on.
pub(super) fn read_pages(
    prefix: &[u8],
    first: Range,
    limit: usize,
    mut read: impl FnMut(&Range) -> Result<Found, StoreError>,
) -> Result<Vec<Entry>, StoreError> {
    let start = prefix.max(&first.key).to_vec();
    let mut range = Range { key: start, end: end_of_prefix(prefix), ..first };
    let mut entries = Vec::new();
    while entries.len() < limit && range.key < range.end {
        range.limit = PAGE_ENTRIES.min(limit - entries.len()) as i64;
        let page = read(&range)?;
        let next_key = page.entries.last().map(|last| key_after(&last.key));
        entries.extend(page.entries);
        match next_key {
            Some(key) if page.more => range.key = key,
            _ => break,
        }
    }
    Ok(entries)
}

/// The least key that is above all those which start with `prefix`.
fn end_of_prefix(prefix: &[u8]) -> Vec<u8> {
    let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else { return Vec::new() };
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    end
}
