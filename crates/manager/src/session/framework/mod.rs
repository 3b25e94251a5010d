//! A framework's session: it passes asks and grants along, and keeps only the grants that run something.

mod link;

use std::collections::{BTreeMap, HashMap};

use actix::prelude::*;
use rota_model::ask::{AskBatch, AskId, RevokeReason, Shape};
use rota_model::job::Command;
use rota_model::view::{Reason, State};
use rota_model::{GrantId, Name, ProcessId};
use rota_protocol::agent::{Exit, Held, Launch, StopCause, Tag};
use rota_protocol::calls::Action;
use rota_protocol::session::{FromFramework, Granted, ToFramework};
use rota_protocol::{Document, Failure, failure};
use rota_scheduler::Request;
use tokio::sync::mpsc::UnboundedSender;

use super::{Job, Notice, SessionActor};
use crate::cluster::{Outcome, Reply, ask};
use crate::node::ToNode;
use crate::records::keys;
use crate::scheduler::{FromSession, SessionChange};
use crate::storage::put;
pub use link::FrameworkLink;

/// Checks for silence in one `session_timeout`.
const TICKS: u32 = 8;

type Session = SessionActor<Framework>;

#[derive(Default)]
struct Framework {
    link: Option<Link>,
    /// Links that wait for the scheduler to say which of their grants still stand.
    attaching: std::collections::VecDeque<Link>,
    busy: BTreeMap<AskId, Busy>,
    asks: HashMap<GrantId, AskId>,
    silent_ticks: u32,
    /// Set once it is ending: how, and what its client is told.
    ending: Option<(State, Option<Failure>)>,
    replies: Vec<Outcome<()>>,
}

pub(crate) struct Link {
    serial: u64,
    outbox: UnboundedSender<ToFramework>,
    holding: Vec<AskId>,
}

pub(crate) enum FromLink {
    Attach(Link, Reply<Recipient<Notice>>),
    Message(u64, FromFramework),
}

/// A grant that has run something. Its exits are held, here and by the keeper, until it is released.
struct Busy {
    grant: GrantId,
    node: Name,
    steps: BTreeMap<u32, Option<Document<Exit>>>,
    /// It is freed as soon as its processes are gone.
    released: bool,
}

pub(crate) fn start(mut job: Job) -> Recipient<Notice> {
    job.progress.started_at = Some(job.record.submitted_at);
    let address = Session::create(|ctx| {
        job.open(ctx.address().recipient());
        job.publish(job.view(0), Vec::new());
        let session = Session { job, driver: Framework::default() };
        session.tick_later(ctx);
        session
    });
    address.recipient()
}

impl Handler<Notice> for Session {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        match notice {
            Notice::Granted(placements) => {
                let granted = placements.into_iter().map(|it| Granted {
                    ask: it.ask,
                    node: it.node,
                    locality: it.locality,
                });
                self.push(ToFramework::Granted(granted.collect()));
            }
            Notice::Revoked(revoked) => {
                self.release(revoked.iter().map(|&(ask, _)| ask).collect(), StopCause::Preempted);
                self.push(ToFramework::Revoked(revoked));
            }
            Notice::Rejected(asks, failure) => self.push(ToFramework::Rejected(asks, failure)),
            Notice::Retained(kept) => self.attached(kept),
            Notice::Exited(process, exit) => self.exited(process, &exit),
            Notice::Found { node, held, reply } => {
                if self.take_over(node, &held) {
                    reply.send(ctx.address().recipient());
                }
            }
            Notice::Control(None, Action::Cancel, reply) => {
                self.driver.replies.push(reply);
                self.end(State::Cancelled, Some("it was cancelled"));
            }
            Notice::Control(.., reply) => {
                reply.send(Err(failure!(
                    Refused,
                    "a framework's session can only be cancelled, and as a whole"
                )));
            }
            Notice::Framework(FromLink::Attach(link, reply)) if self.driver.ending.is_none() => {
                self.attach(link);
                reply.send(ctx.address().recipient());
            }
            Notice::Framework(FromLink::Message(serial, message))
                if self.driver.link.as_ref().is_some_and(|link| link.serial == serial)
                    && self.driver.ending.is_none() =>
            {
                self.obey(message, ctx);
            }
            Notice::Framework(_)
            | Notice::Recovered(_)
            | Notice::Step(..)
            | Notice::PartChanged(_)
            | Notice::ParentsDone
            | Notice::ParentFailed(_) => {}
        }
        self.finish_if_done(ctx);
    }
}

impl Session {
    fn push(&self, message: ToFramework) {
        if let Some(link) = &self.driver.link {
            _ = link.outbox.send(message);
        }
    }

    /// Whatever crossed on the old link is unknown, so all but the grants in hand start afresh.
    fn attach(&mut self, link: Link) {
        (self.driver.link, self.driver.silent_ticks) = (None, 0);
        let mut keep: std::collections::HashSet<_> = link.holding.iter().copied().collect();
        let dropped = self.driver.busy.keys().copied().filter(|ask| !keep.contains(ask)).collect();
        self.release(dropped, StopCause::Cancelled);
        keep.extend(self.driver.busy.keys());
        self.job.tell_scheduler(SessionChange::Retain(keep));
        self.driver.attaching.push_back(link);
    }

    fn attached(&mut self, mut kept: Vec<AskId>) {
        self.driver.link =
            self.driver.attaching.pop_front().filter(|_| self.driver.attaching.is_empty());
        kept.retain(|ask| self.driver.busy.get(ask).is_none_or(|busy| !busy.released));
        let timeout = self.job.cluster.config().session_timeout.0;
        self.push(ToFramework::Attached { job: self.job.id, timeout, kept });
        for (&ask, busy) in self.driver.busy.iter().filter(|(_, busy)| !busy.released) {
            for (&step, exit) in &busy.steps {
                exit.iter().for_each(|exit| {
                    self.push(ToFramework::Exited { ask, step, exit: exit.clone() })
                });
            }
        }
    }

    fn obey(&mut self, message: FromFramework, ctx: &mut Context<Self>) {
        self.driver.silent_ticks = 0;
        match message {
            FromFramework::Ask { shapes, places, asks } => match self.accept(&shapes) {
                Ok(shapes) => {
                    self.job.tell_scheduler(SessionChange::Ask(AskBatch { shapes, places, asks }))
                }
                Err(failure) => self
                    .push(ToFramework::Rejected(asks.iter().map(|ask| ask.id).collect(), failure)),
            },
            FromFramework::Release(asks) => self.release(asks, StopCause::Cancelled),
            FromFramework::Launch { ask, step, command } => self.launch(ask, step, command, ctx),
            FromFramework::Beat => self.push(ToFramework::Beat),
            FromFramework::End { succeeded } => {
                self.end(if succeeded { State::Succeeded } else { State::Failed }, None)
            }
            FromFramework::Attach(_) => {}
        }
    }

    fn accept(&self, shapes: &Document<Vec<Shape>>) -> Result<Vec<Shape>, Failure> {
        if self.job.cluster.mode().safe {
            return Err(failure!(SafeMode, "the manager is in safe mode; ask again later"));
        }
        let mut shapes = shapes.read()?;
        shapes.iter_mut().for_each(|shape| self.job.restrict(shape));
        Ok(shapes)
    }

    /// A grant that runs something is freed only when that has stopped.
    fn release(&mut self, mut asks: Vec<AskId>, cause: StopCause) {
        if !self.driver.busy.is_empty() {
            asks.retain(|ask| self.wind_up(*ask, cause));
        }
        self.job.tell_scheduler(SessionChange::Release(asks));
    }

    /// Says whether the grant can be freed now.
    fn wind_up(&mut self, ask: AskId, cause: StopCause) -> bool {
        let Some(busy) = self.driver.busy.get_mut(&ask) else { return true };
        let process = |(&step, _): (&u32, _)| ProcessId { grant: busy.grant, step };
        let running: Vec<_> =
            busy.steps.iter().filter(|(_, exit)| exit.is_none()).map(process).collect();
        if running.is_empty() {
            self.job
                .tell_node(&busy.node, ToNode::Forget(busy.steps.iter().map(process).collect()));
            self.driver.asks.remove(&busy.grant);
            self.driver.busy.remove(&ask);
            return true;
        }
        if !std::mem::replace(&mut busy.released, true) {
            running
                .into_iter()
                .for_each(|it| self.job.tell_node(&busy.node, ToNode::Stop(it, cause)));
        }
        false
    }

    /// The mailbox waits for the grant's node, so that a release cannot overtake the launch.
    fn launch(
        &mut self,
        id: AskId,
        step: u32,
        command: Document<Command>,
        ctx: &mut Context<Self>,
    ) {
        if self
            .driver
            .busy
            .get(&id)
            .is_some_and(|busy| busy.released || busy.steps.contains_key(&step))
        {
            return;
        }
        let job = self.job.id;
        let located = ask(&self.job.cluster.scheduler, |reply| {
            FromSession(job, SessionChange::Locate(id, reply))
        });
        ctx.wait(located.into_actor(self).map(move |located, session, ctx| {
            // If it has been revoked, the client is about to hear that.
            let Ok(Some((placement, shape))) = located else { return };
            let busy = session.occupy(id, placement.grant, placement.node, step);
            let (process, node) = (ProcessId { grant: busy.grant, step }, busy.node.clone());
            let (amount, ask) = (shape.resources.amount, Some((id, shape.resources)));
            let launch = Launch {
                tag: Tag {
                    process,
                    job,
                    index: 0,
                    attempt: 1,
                    member: 0,
                    gpus: placement.gpus.0,
                    ask,
                },
                user: session.job.record.user.clone(),
                command: Some(command),
                entry: None,
                variables: Vec::new(),
                amount,
                time_limit: shape.time_limit,
                warning: None,
                sole_task: false,
                snapshot: None,
                copy: None,
            };
            session.job.tell_node(
                &node,
                ToNode::Launch(process, Document::new(&launch), ctx.address().recipient()),
            );
        }));
    }

    fn occupy(&mut self, ask: AskId, grant: GrantId, node: Name, step: u32) -> &Busy {
        let busy = self.driver.busy.entry(ask).or_insert(Busy {
            grant,
            node,
            steps: BTreeMap::new(),
            released: false,
        });
        self.driver.asks.insert(busy.grant, ask);
        busy.steps.insert(step, None);
        busy
    }

    fn exited(&mut self, process: ProcessId, exit: &Exit) {
        let Some(&ask) = self.driver.asks.get(&process.grant) else { return };
        let Some(busy) = self.driver.busy.get_mut(&ask) else { return };
        let (step, document) = (process.step, Document::new(exit));
        busy.steps.insert(step, Some(document.clone()));
        if busy.released {
            self.release(vec![ask], StopCause::Cancelled);
        } else if exit.reason() == Some(Reason::NodeLost) {
            self.release(vec![ask], StopCause::Stale);
            self.push(ToFramework::Revoked(vec![(ask, RevokeReason::NodeLost)]));
        } else {
            self.push(ToFramework::Exited { ask, step, exit: document });
        }
    }

    fn take_over(&mut self, node: Name, held: &Held) -> bool {
        let (cluster, Tag { process, ask, .. }) = (&self.job.cluster, &held.tag);
        let is_awaited = cluster.mode().recovering && process.grant.epoch < cluster.epoch;
        let Some((ask, resources)) =
            ask.clone().filter(|_| is_awaited && self.driver.ending.is_none())
        else {
            return false;
        };
        match self.driver.busy.get(&ask) {
            Some(busy) if busy.grant != process.grant => return false,
            Some(_) => {}
            None => {
                let request = Request {
                    shape: Shape { resources, ..Shape::default() },
                    ..Request::default()
                };
                self.job.adopt(Box::new(request), ask, node.clone(), held);
            }
        }
        self.occupy(ask, process.grant, node, process.step);
        true
    }

    fn tick_later(&self, ctx: &mut Context<Self>) {
        let period = self.job.cluster.config().session_timeout.0 / TICKS;
        ctx.run_later(period.min(std::time::Duration::from_secs(60 * 60)), |session, ctx| {
            let (mode, silent) = (session.job.cluster.mode(), &mut session.driver.silent_ticks);
            *silent = if mode.safe || mode.recovering { 0 } else { *silent + 1 };
            if *silent > TICKS && session.driver.ending.is_none() {
                session.job.progress.reason = Some(Reason::SessionTimeout);
                session.end(State::Failed, Some("it was silent for longer than session_timeout"));
                session.finish_if_done(ctx);
            }
            session.tick_later(ctx);
        });
    }

    fn end(&mut self, state: State, cause: Option<&str>) {
        let failure = cause.map(|cause| failure!(InvalidHandle, "the session has ended: {cause}"));
        self.driver.ending.get_or_insert((state, failure));
        self.job.tell_scheduler(SessionChange::Withdraw);
        self.release(self.driver.busy.keys().copied().collect(), StopCause::Cancelled);
    }

    fn finish_if_done(&mut self, ctx: &mut Context<Self>) {
        let Some((state, failure)) =
            self.driver.ending.clone().filter(|_| self.driver.busy.is_empty())
        else {
            return;
        };
        let (job, progress) = (self.job.id, &mut self.job.progress);
        (progress.state, progress.finished_at) = (state, Some(self.job.cluster.clock.wall()));
        let stored = self
            .job
            .cluster
            .storage
            .persist(vec![put(keys::of_job(keys::PROGRESS, job), progress)]);
        self.job.tell_scheduler(SessionChange::Close);
        ctx.wait(stored.into_actor(self).map(|(), session, ctx| {
            session.job.publish(session.job.view(0), Vec::new());
            session.push(ToFramework::Closed(failure));
            session.driver.replies.drain(..).for_each(|reply| reply.send(Ok(())));
            ctx.terminate();
        }));
    }
}
