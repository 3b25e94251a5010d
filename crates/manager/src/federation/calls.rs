//! The calls that a router cannot answer from its own records.

use rota_model::view::{Explanation, JobKind, JobView, NodeView, Reason, State};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Call, GetAllocation, ListNodes, Load, MemberState, MemberView, Why};
use rota_protocol::{Failure, failure};

use super::{Federation, Link, Origin, Spread};
use crate::Cluster;
use crate::records::{TaskRecord, keys};

/// One task, at the member that has it.
pub(crate) struct Remote<'a> {
    link: &'a Link,
    owner: Name,
    origin: Origin,
}

impl Remote<'_> {
    pub(crate) fn job(&self) -> JobId {
        self.origin.job
    }

    pub(crate) fn log(&self, log: LogName) -> LogName {
        LogName {
            job: self.job(),
            attempt: log.attempt.saturating_sub(self.origin.earlier_attempts),
            ..log
        }
    }

    pub(crate) fn node(&self, node: &str) -> Name {
        self.link.localise(node)
    }

    pub(crate) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Failure> {
        self.link.call(Some(&self.owner), call).await
    }

    pub(crate) async fn allocation(&self, task: TaskIndex) -> Result<(u32, Vec<Name>), Failure> {
        let (attempt, nodes) = self.call(GetAllocation { job: self.job(), task }).await?;
        Ok((
            attempt + self.origin.earlier_attempts,
            nodes.iter().map(|it| self.link.qualify(it)).collect(),
        ))
    }
}

impl Federation {
    /// A framework's work is found by its `node` alone.
    pub(crate) async fn locate(
        &self,
        cluster: &Cluster,
        job: &JobView,
        task: u64,
        node: &str,
    ) -> Result<Remote<'_>, Failure> {
        let origin = if job.kind == JobKind::Session {
            let member = node.split('/').next().unwrap_or_default();
            let session = Spread::read(cluster, job.id).await?.sessions.remove_entry(member);
            session.map(|(member, (_, job))| Origin { member, job, earlier_attempts: 0 })
        } else {
            let record =
                cluster.storage.get::<TaskRecord>(keys::task(job.id, task as TaskIndex)).await?;
            record.and_then(|record| record.origin)
        };
        let origin =
            origin.ok_or_else(|| failure!(Refused, "task {}.{task} is not running", job.id))?;
        let member = self.member(&origin.member)?;
        if member.state() == MemberState::Lost {
            return Err(failure!(
                Refused,
                "task {}.{task} ran at member {}, which is lost; try again when `rota members` shows it up",
                job.id,
                origin.member
            ));
        }
        Ok(Remote { link: &member.link, owner: job.user.clone(), origin })
    }

    pub(crate) async fn explain(
        &self,
        cluster: &Cluster,
        job: &JobView,
    ) -> Result<Option<Explanation>, Failure> {
        if job.tasks.pending == 0 {
            return Ok(None);
        }
        for part in Spread::read(cluster, job.id).await?.parts.values() {
            let (member, Some(remote)) = (self.member(&part.member)?, part.job) else { continue };
            if member.state() != MemberState::Up {
                continue;
            }
            let why = member.link.call(Some(&job.user), Why { job: remote }).await?;
            if why.reason.is_some() {
                return Ok(Some(Explanation {
                    message: format!("at member {}, {}", part.member, why.message),
                    ..why
                }));
            }
        }
        Ok((job.state == State::Pending).then(|| Explanation {
            reason: Some(Reason::NoNodeFits),
            message: "no member has taken it yet".to_owned(),
            advice: Some("see `rota members`".to_owned()),
            estimated_start: None,
        }))
    }

    /// By member, and then by name.
    pub(crate) async fn nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure> {
        let member_of = |node: &Name| self.position(node.split('/').next()?);
        let (first, mut nodes) = (query.after.as_ref().and_then(member_of), Vec::new());
        for (at, member) in self.members.iter().enumerate().skip(first.unwrap_or(0)) {
            let is_wanted = query.only.as_ref().is_none_or(|only| member_of(only) == Some(at));
            if is_wanted && member.state() == MemberState::Up && nodes.len() < query.limit {
                let (link, local) = (&member.link, |node: &Name| member.link.localise(node));
                let after = query.after.as_ref().filter(|_| first == Some(at)).map(local);
                let page = ListNodes {
                    after,
                    limit: query.limit - nodes.len(),
                    only: query.only.as_ref().map(local),
                };
                let qualified =
                    |node: NodeView| NodeView { name: link.qualify(&node.name), ..node };
                nodes.extend(link.call(None, page).await?.into_iter().map(qualified));
            }
        }
        Ok(nodes)
    }

    pub(crate) fn views(&self) -> Vec<MemberView> {
        let view = |member: &super::Member| {
            let super::Standing { state, message, load } = member.standing.borrow().clone();
            let Load { nodes, capacity, used, pending_tasks } = load.unwrap_or_default();
            MemberView {
                name: member.link.name.clone(),
                state,
                message,
                nodes,
                capacity,
                used,
                pending_tasks,
            }
        };
        self.members.iter().map(view).collect()
    }
}
