//! Reaching one task at the member that has it.

use std::sync::Arc;

use rota_federation::names::member_of;
use rota_lifecycle::records::{Origin, TaskRecord};
use rota_manager::store::{Storage, keys};
use rota_model::view::{JobKind, JobView};
use rota_model::{Name, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Call, MemberState};
use rota_protocol::{Failure, failure};

use crate::client::MemberClient;
use crate::members::Members;
use crate::records::read_spread;

/// The member that ran a task's latest attempt, and the job there.
pub(crate) struct RemoteTask {
    pub(crate) client: Arc<MemberClient>,
    pub(crate) origin: Origin,
    owner: Name,
}

impl RemoteTask {
    /// A batch job's task is found by its record. A framework's work is found by its `node` alone.
    pub(crate) async fn locate(
        members: &Members,
        storage: &Storage,
        job: &JobView,
        task: u64,
        node: &str,
    ) -> Result<Self, Failure> {
        let id = job.id;
        let origin = if job.kind == JobKind::Session {
            let session = read_spread(storage, id).await?.sessions.remove_entry(member_of(node));
            session.map(|(member, (_, job))| Origin { member, job, earlier_attempts: 0 })
        } else {
            let record = storage.get::<TaskRecord>(keys::task(id, task as TaskIndex)).await?;
            record.and_then(|record| record.origin)
        };
        let Some(origin) = origin else {
            return Err(failure!(Refused, "task {id}.{task} is not running"));
        };
        let member = members.get(&origin.member)?;
        if member.state() == MemberState::Lost {
            return Err(failure!(
                Refused,
                "task {id}.{task} ran at member {}, which is lost; try again when `rota members` shows it up",
                origin.member
            ));
        }
        Ok(Self { client: member.client.clone(), origin, owner: job.user.clone() })
    }

    /// Makes a call in the name of the task's owner.
    pub(crate) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Failure> {
        self.client.call(Some(&self.owner), call).await
    }

    /// A log's name at the member. The caller may name an attempt from before it had the task.
    pub(crate) fn log(&self, log: LogName) -> LogName {
        let attempt = log.attempt.saturating_sub(self.origin.earlier_attempts);
        LogName { job: self.origin.job, attempt, ..log }
    }
}
