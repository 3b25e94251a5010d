//! A visit makes one part what it should be at its member, and brings back how it stands. It can
//! always be repeated, since the part is submitted under its key.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::job::{JobSpec, List, Submission};
use rota_model::view::{JobView, Reason, TaskView};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::calls::{Action, Control, GetJob, ListTasks, Submit};
use rota_protocol::{Code, Failure, PAGE_ROWS};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Session, TICK};
use crate::federation::{Link, Origin, Part, ToMember};
use crate::session::launch::Payload;

/// Between visits to one part, so that each brings back many results.
const REST: Duration = Duration::from_millis(30);

pub(super) struct Watch {
    /// The positions of its tasks that have not ended.
    pub(super) open: BTreeSet<u32>,
    is_stale: bool,
    is_being_visited: bool,
    not_before: Instant,
}

impl Watch {
    pub(super) fn new(open: BTreeSet<u32>) -> Self {
        Self { open, is_stale: true, is_being_visited: false, not_before: Instant::now() }
    }

    pub(super) fn expire(&mut self) {
        self.is_stale = true;
    }
}

enum Subject {
    Known(JobId),
    New(Box<Submit>),
}

struct Visit {
    link: Arc<Link>,
    user: Name,
    subject: Subject,
    first_open: TaskIndex,
    held: bool,
    cancelling: bool,
}

impl Visit {
    async fn pay(self, not_before: Instant) -> Result<(JobView, Vec<TaskView>), Failure> {
        tokio::time::sleep_until(not_before).await;
        let (link, user, _turn) = (&self.link, Some(&self.user), self.link.visits.acquire().await);
        let job = match self.subject {
            Subject::Known(job) => job,
            Subject::New(submit) => link.call(user, *submit).await?,
        };
        // The job is read first, so its end means that every result is listed.
        let view = link.call(user, GetJob { job }).await?;
        let action = match (self.held, view.reason == Some(Reason::Held)) {
            _ if view.state.is_finished() => None,
            _ if self.cancelling => Some(Action::Cancel),
            (true, false) => Some(Action::Hold),
            (false, true) => Some(Action::Release),
            _ => None,
        };
        if let Some(action) = action {
            match link.call(user, Control { job, task: None, action }).await {
                Err(failure) if failure.code != Code::Refused => return Err(failure),
                _ => {}
            }
        }
        let has_news = view.started_at.is_some() || view.tasks.finished() > 0;
        let (mut tasks, mut next) = (Vec::new(), has_news.then_some(self.first_open));
        while let Some(from) = next {
            let page = link
                .call(user, ListTasks { job, from, limit: PAGE_ROWS, states: Vec::new() })
                .await?;
            tasks.extend(page.tasks);
            next = page.next;
        }
        Ok((view, tasks))
    }
}

impl Session {
    pub(super) fn visit_parts(&mut self, ctx: &mut Context<Self>) {
        let (parts, total) = (&self.driver.spread.parts, self.job.record.tasks.count());
        let has_unsent = parts.values().any(|part| part.job.is_none());
        if has_unsent && self.driver.payload.is_none() {
            let payload = Payload::read(&self.job);
            return ctx.wait(payload.into_actor(self).map(|payload, session, ctx| {
                match payload {
                    Ok(payload) => session.driver.payload = Some(Rc::new(payload)),
                    Err(failure) => {
                        session.job.progress.fail(Reason::LaunchFailed, failure.message)
                    }
                }
                session.advance(ctx);
            }));
        }
        if !has_unsent && self.driver.backlog.startable(total) == 0 {
            self.driver.payload = None;
        }
        let due = self.driver.watches.iter().filter(|(_, it)| it.is_stale && !it.is_being_visited);
        let visits: Vec<_> =
            due.filter_map(|(&key, watch)| Some((key, self.prepare(key, watch)?))).collect();
        for (key, visit) in visits {
            let Some(watch) = self.driver.watches.get_mut(&key) else { continue };
            (watch.is_stale, watch.is_being_visited) = (false, true);
            ctx.spawn(visit.pay(watch.not_before).into_actor(self).map(
                move |outcome, session, ctx| {
                    session.take_report(key, outcome);
                    session.advance(ctx);
                },
            ));
        }
    }

    fn prepare(&self, key: Uuid, watch: &Watch) -> Option<Visit> {
        let (part, record) = (self.driver.spread.parts.get(&key)?, &self.job.record);
        let member = self.federation().member(&part.member).ok()?;
        let subject = match part.job {
            Some(job) => {
                member.actor.do_send(ToMember::Watch(job, (self.job.id, key)));
                Subject::Known(job)
            }
            None => Subject::New(Box::new(Submit {
                job: self.submission(part, &member.link)?,
                nonce: Some(key),
            })),
        };
        Some(Visit {
            link: member.link.clone(),
            user: record.user.clone(),
            subject,
            first_open: watch
                .open
                .first()
                .and_then(|&it| record.tasks.index_at(it))
                .unwrap_or(TaskIndex::MAX),
            held: self.job.progress.held,
            cancelling: self.job.progress.cancelling,
        })
    }

    /// What concerns the whole job stays here.
    fn submission(&self, part: &Part, link: &Link) -> Option<Submission> {
        let (record, payload) = (&self.job.record, self.driver.payload.as_ref()?);
        let (spec, mut command) = (&record.spec, payload.command.read().ok()?);
        command.alias = Some(self.job.id);
        // A job of one task would take a file that the whole array shares for its own.
        command.append_output |= part.tasks.count() == 1 && record.tasks.count() > 1;
        let entry = |index| payload.entry(record.tasks.position_of(index)?);
        let entries =
            part.tasks.iter().filter_map(entry).flat_map(|entry| [&entry[..], b"\n"].concat());
        let reserved = self.driver.reserved.as_ref().filter(|(member, _)| *member == part.member);
        let spec = JobSpec {
            array: (record.is_array && spec.gang.is_none_or(|_| spec.leader_only))
                .then(|| part.tasks.clone()),
            prefer: spec.prefer.iter().map(|place| link.localise(place)).collect(),
            exclude: spec.exclude.iter().map(|place| link.localise(place)).collect(),
            reservation: reserved.map(|&(_, id)| id),
            hold: self.job.progress.held,
            max_running: None,
            max_fails: None,
            key: None,
            notify: None,
            deadline: None,
            ..spec.clone()
        };
        Some(Submission {
            spec,
            command,
            list: record.list.map(|_| List(entries.collect())),
            snapshot: payload.snapshot.clone(),
        })
    }

    fn take_report(
        &mut self,
        key: Uuid,
        outcome: Result<(JobView, Vec<TaskView>), Failure>,
    ) -> Option<()> {
        let (part, watch) =
            (self.driver.spread.parts.get_mut(&key)?, self.driver.watches.get_mut(&key)?);
        (watch.is_being_visited, watch.not_before) = (false, Instant::now() + REST);
        match outcome {
            Ok((job, tasks)) => {
                // It may have changed before its member's events were watched for it.
                watch.is_stale |= part.job.replace(job.id).is_none();
                let origin =
                    Origin { member: part.member.clone(), job: job.id, earlier_attempts: 0 };
                tasks.into_iter().for_each(|task| _ = self.take_task(key, task, &origin));
                self.driver.reason =
                    job.reason.filter(|_| !job.state.is_finished()).or(self.driver.reason);
                if job.state.is_finished() {
                    self.close(key);
                }
            }
            Err(failure) if matches!(failure.code, Code::Unavailable | Code::SafeMode) => {
                (watch.is_stale, watch.not_before) = (true, Instant::now() + TICK);
            }
            Err(_) if part.job.is_some() => self.give_up(key),
            Err(refusal) => {
                let (member, _) = self.close(key)?;
                // Once its reservation is over, it goes on as an ordinary job.
                if self.driver.reserved.take_if(|(holder, _)| *holder == member).is_none() {
                    self.driver.refusals.insert(member, refusal.message);
                }
            }
        }
        Some(())
    }

    fn take_task(&mut self, key: Uuid, task: TaskView, here: &Origin) -> Option<()> {
        let position = self.job.record.tasks.position_of(task.index)?;
        let open = &mut self.driver.watches.get_mut(&key)?.open;
        let old = self.driver.backlog.open.get(&position).filter(|_| open.contains(&position))?;
        if task.state.is_finished() {
            open.remove(&position);
        } else if task.attempt == 0 {
            return None;
        }
        let same =
            old.origin.as_ref().filter(|it| (&it.member, it.job) == (&here.member, here.job));
        let earlier_attempts = same.map_or(old.view.attempt, |it| it.earlier_attempts);
        let link = &self.federation().member(&here.member).ok()?.link;
        let node = task.node.as_ref().map(|node| link.qualify(node));
        let view = TaskView { attempt: earlier_attempts + task.attempt, node, entry: None, ..task };
        (view != old.view)
            .then(|| self.settle(position, view, Some(Origin { earlier_attempts, ..here.clone() })))
    }
}
