//! JobsActor: drives the registry of jobs, and keeps the address of each job's actor.

use std::sync::Arc;

use actix::prelude::*;
use foldhash::HashMap;
use rota_lifecycle::job::{self, Backlog, Job, LiveJob, Message};
use rota_lifecycle::records::Write;
use rota_lifecycle::registry::{Effect, Input, Registry, Retry, Revival};
use rota_model::JobId;
use rota_model::view::JobKind;
use rota_protocol::Failure;

use super::driver::{Alarm, Driver};
use super::following::follow_parent;
use super::job_session::JobSession;
use super::list_reader::ListReader;
use super::session::SessionPeers;
use crate::backend::{Backend, Runner};
use crate::messages::{ToDirectory, ToJob, ToJobs, ToScheduler, ToUsage};
use crate::request::request;
use crate::settings::Settings;
use crate::store::changes_for;

/// Owns the registry, and carries out its effects.
pub(crate) struct JobsActor {
    registry: Registry,
    alarm: Alarm,
    peers: Arc<SessionPeers>,
    backend: Arc<dyn Backend>,
    sessions: HashMap<JobId, JobSession>,
}

impl JobsActor {
    /// Runs the actor in `ctx`. Every stored job is listed before this returns.
    pub(crate) fn run(
        mut ctx: Context<Self>,
        peers: Arc<SessionPeers>,
        backend: Arc<dyn Backend>,
        last_id: JobId,
        stored: Vec<(Box<Job>, Backlog)>,
    ) {
        let mut actor = Self {
            registry: Registry::new(last_id),
            alarm: Alarm::default(),
            peers,
            backend,
            sessions: HashMap::default(),
        };
        actor.start_machine(&mut ctx);
        for (job, backlog) in stored {
            actor.feed(Input::Load(job, backlog), &mut ctx);
        }
        ctx.run(actor);
    }

    fn start_session(&mut self, live: LiveJob) {
        let id = live.job.id;
        let session = if live.job.record.kind == JobKind::Session {
            JobSession::of_framework(live.job, &self.peers)
        } else {
            match self.backend.start_job(live) {
                Runner::Session(live) => JobSession::of_batch_job(*live, &self.peers),
                Runner::Actor(actor) => JobSession::of_actor(actor),
            }
        };
        self.sessions.insert(id, session);
    }

    /// Passes an input to a live job. One for a job that has ended is dropped.
    fn tell(&mut self, job: JobId, input: job::Input) {
        if let Some(session) = self.sessions.remove(&job) {
            self.sessions.insert(job, session.tell(input, &self.peers));
        }
    }

    fn take_session(&mut self, job: JobId) -> (JobSession, Recipient<ToJob>) {
        self.sessions.remove(&job).expect("the job is live").with_actor(&self.peers)
    }
}

impl Driver for JobsActor {
    type Machine = Registry;

    fn parts(&mut self) -> (&mut Registry, &mut Alarm, &Settings) {
        (&mut self.registry, &mut self.alarm, &self.peers.settings)
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let SessionPeers { storage, publisher, .. } = &*self.peers;
        match effect {
            Effect::Commit(job, writes) => {
                let stored = storage.commit(changes_for(writes));
                self.feed_later(async move { Input::Committed(job, stored.await) }, ctx);
            }
            Effect::SettleDoubt(job, write) => {
                let stored = storage.persist(changes_for(vec![*write]));
                let settled = async move {
                    stored.await;
                    Input::DoubtSettled(job)
                };
                self.feed_later(settled, ctx);
            }
            Effect::StartSession(live) => self.start_session(*live),
            Effect::FollowParent(job, parent) => {
                let directory = publisher.directory.clone();
                let storage = storage.clone();
                let (session, dependant) = self.take_session(job);
                self.sessions.insert(job, session);
                actix::spawn(follow_parent(parent, dependant.downgrade(), directory, storage));
            }
            Effect::Deliver(job, message) => self.tell(job, job::Input::Message(message)),
            Effect::CloseSession(job) => {
                let (_, actor) = self.take_session(job);
                actor.do_send(ToJob::Close);
            }
            Effect::ListEnded(job) => {
                publisher.list(&job.record, Box::new(job.view(0)), Vec::new())
            }
            Effect::Unlist(job) => publisher.directory.do_send(ToDirectory::ForgetJob(job)),
            Effect::EndReservation(id) => self.backend.end_reservation(id),
            Effect::PrepareRevival(retry) => {
                let peers = self.peers.clone();
                let prepared = async move {
                    let job = retry.call.job;
                    Input::RevivalPrepared(job, prepare_revival(&peers, *retry).await)
                };
                self.feed_later(prepared, ctx);
            }
            Effect::DeleteTasks(jobs) => {
                let storage = storage.clone();
                let archived =
                    request(&publisher.usage, |reply| ToUsage::Archive(jobs.clone(), reply));
                let deleted = async move {
                    // It fails only as the manager stops, and the jobs then expire at the next start.
                    if archived.await.is_err() {
                        std::future::pending::<()>().await;
                    }
                    storage.delete_tasks(&jobs).await;
                    Input::Deleted
                };
                self.feed_later(deleted, ctx);
            }
            Effect::Delete(writes) => {
                let stored = storage.persist(changes_for(writes));
                let deleted = async {
                    stored.await;
                    Input::Deleted
                };
                self.feed_later(deleted, ctx);
            }
            Effect::DeleteBlob(blob) => {
                drop(storage.persist(changes_for(vec![Write::DeleteBlob(blob)])));
            }
            Effect::Answer(answer) => answer.send(),
        }
    }
}

async fn prepare_revival(peers: &SessionPeers, retry: Retry) -> Result<Box<Revival>, Failure> {
    let job = retry.call.job;
    let mut revival =
        Revival::new(peers.storage.job(job).await?, retry, peers.settings.clock.wall())?;
    let owner = revival.record().owner();
    let spec = Box::new(revival.record().spec.clone());
    let admit = |reply| ToScheduler::Admit(owner, JobKind::Batch, spec, reply);
    *revival.spec_mut() = request(&peers.scheduler, admit).await??;
    peers.storage.each_task(job, |task| revival.add_task(task)).await?;
    Ok(Box::new(revival))
}

impl Actor for JobsActor {
    type Context = Context<Self>;
}

impl Handler<ToJobs> for JobsActor {
    type Result = ();

    fn handle(&mut self, message: ToJobs, ctx: &mut Context<Self>) {
        match message {
            ToJobs::Registry(input) => self.feed(input, ctx),
            ToJobs::Notices(notices) => {
                for (job, notice) in notices {
                    self.tell(job, job::Input::Scheduler(notice));
                }
            }
            ToJobs::ReadList(job) => {
                let reader =
                    ListReader { peers: self.peers.clone(), backend: self.backend.clone(), job };
                let listed =
                    async move { Input::Deliver(job, Message::Listed(reader.read().await)) };
                self.feed_later(listed, ctx);
            }
            ToJobs::FindFramework(job, reply) => {
                reply.send(self.sessions.get(&job).and_then(JobSession::framework));
            }
        }
    }
}
