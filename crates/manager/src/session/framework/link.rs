//! A framework's connection, apart from its bytes.

use std::sync::atomic::{AtomicU64, Ordering};

use actix::Recipient;
use rota_model::job::JobSpec;
use rota_model::view::JobKind;
use rota_model::{JobId, TaskSet};
use rota_protocol::handshake::Caller;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Failure, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::{FromLink, Link};
use crate::Cluster;
use crate::cluster::ask;
use crate::jobs::{NewJob, ToJobs};
use crate::records::JobRecord;
use crate::scheduler::ToScheduler;
use crate::service::key_digest;
use crate::session::Notice;

pub struct FrameworkLink {
    session: Recipient<Notice>,
    serial: u64,
}

impl FrameworkLink {
    /// Starts a session, or comes back to one. `Attached` is the first message to arrive.
    pub async fn attach(
        cluster: &Cluster,
        caller: Caller,
        Attach { handle, start, holding }: Attach,
    ) -> Result<(Self, UnboundedReceiver<ToFramework>), Failure> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let mode = cluster.mode();
        // Until every node has reported, nobody knows which of a session's grants are in use.
        if mode.safe || mode.recovering && start.is_none() {
            return Err(failure!(SafeMode, "the manager is in safe mode; try again later"));
        }
        let key = key_digest(&caller.user, "session", handle.as_bytes());
        let job = match start {
            Some(start) => Some(begin(cluster, caller, start, key).await?),
            None => ask(&cluster.jobs, |reply| ToJobs::FindKey(key, reply)).await?,
        };
        let ended =
            || failure!(InvalidHandle, "the session has ended, or never began; start a new one");
        let job = job.ok_or_else(ended)?;
        let (outbox, pushes) = mpsc::unbounded_channel();
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let link = Link { serial, outbox, holding };
        let attached = ask(&cluster.jobs, |it| {
            ToJobs::Forward(job, Notice::Framework(FromLink::Attach(link, it)))
        });
        Ok((Self { session: attached.await.map_err(|_| ended())?, serial }, pushes))
    }

    pub fn deliver(&self, message: FromFramework) {
        self.session.do_send(self.wrap(message));
    }

    /// The same, but waits until the session has taken it, so that a fast peer fills no mailbox.
    pub(crate) async fn deliver_in_turn(&self, message: FromFramework) {
        _ = self.session.send(self.wrap(message)).await;
    }

    fn wrap(&self, message: FromFramework) -> Notice {
        Notice::Framework(FromLink::Message(self.serial, message))
    }
}

async fn begin(
    cluster: &Cluster,
    caller: Caller,
    start: Start,
    key: blake3::Hash,
) -> Result<JobId, Failure> {
    let Start { name, pool, priority, deadline } = start;
    if name.len() > rota_model::limits::NAME_BYTES {
        return Err(failure!(Invalid, "the session's name is too long; shorten it"));
    }
    let _turn = cluster.turns.to_open().await;
    let spec = Box::new(JobSpec {
        name,
        pool,
        priority,
        deadline,
        shape: Default::default(),
        ..JobSpec::default()
    });
    let (kind, user, by_admin) = (JobKind::Session, caller.user.clone(), caller.is_admin());
    let record = JobRecord {
        spec: ask(&cluster.scheduler, |reply| ToScheduler::Admit(caller, kind, spec, reply))
            .await??,
        kind,
        user,
        by_admin,
        submitted_at: cluster.clock.wall(),
        tasks: TaskSet::counted(1),
        is_array: false,
        key: Some(key),
        env: None,
        script: None,
        list: None,
        snapshot: None,
    };
    let job = vec![NewJob {
        record,
        command: Default::default(),
        blobs: Vec::new(),
        siblings: Vec::new(),
    }];
    ask(&cluster.jobs, |reply| ToJobs::Submit(job, reply)).await?
}
