//! SessionActor: one for each job. It drives the machine of a batch job or of a framework.

use std::sync::Arc;

use actix::prelude::*;
use prometheus_client::metrics::histogram::Histogram;
use rota_lifecycle::job::{Effect, Input, JobMachine, Rendezvous};
use rota_lifecycle::{World, node};
use rota_model::{GrantId, Name};
use rota_protocol::agent::{Answer, Query};

use super::driver::{Alarm, Driver};
use crate::messages::{ToFleet, ToJob, ToScheduler, ToSession};
use crate::publisher::Publisher;
use crate::request::request;
use crate::settings::Settings;
use crate::store::{Storage, changes_for};

/// The addresses that sessions use. They all share one copy, since a waiting job must be small.
pub(crate) struct SessionPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) fleet: Recipient<ToFleet>,
    pub(crate) publisher: Publisher,
    pub(crate) job_wait_seconds: Histogram,
}

/// Owns one job's machine, and carries out its effects.
pub(crate) struct SessionActor<M> {
    machine: M,
    alarm: Alarm,
    peers: Arc<SessionPeers>,
    /// It has had its last request.
    is_closed: bool,
}

impl<M: JobMachine> SessionActor<M> {
    /// The effects of `first_step` are carried out before this returns.
    pub(super) fn start(
        machine: M,
        peers: &Arc<SessionPeers>,
        first_step: impl FnOnce(&mut M, &World, &mut Vec<Effect>),
    ) -> Addr<Self> {
        let mut session =
            Self { machine, alarm: Alarm::default(), peers: peers.clone(), is_closed: false };
        let mut ctx = Context::new();
        session.step(&mut ctx, first_step);
        ctx.run(session)
    }

    fn find_port(&mut self, node: Name, grant: GrantId, ctx: &mut Context<Self>) {
        let query = |reply| ToFleet::Forward(node, node::Input::Query(Query::FreePort, reply));
        let answer = request(&self.peers.fleet, query);
        let found = async move {
            let rendezvous = match answer.await {
                Ok(Ok(Answer::Port { address, port })) => Some(Rendezvous { address, port }),
                _ => None,
            };
            Input::PortFound(grant, rendezvous)
        };
        self.feed_later(found, ctx);
    }
}

impl<M: JobMachine> Driver for SessionActor<M> {
    type Machine = M;

    fn parts(&mut self) -> (&mut M, &mut Alarm, &Settings) {
        (&mut self.machine, &mut self.alarm, &self.peers.settings)
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let job = self.machine.job();
        let peers = &self.peers;
        match effect {
            Effect::Scheduler(update) => {
                peers.scheduler.do_send(ToScheduler::Session(job.id, update))
            }
            Effect::Node(node, order) => {
                peers.fleet.do_send(ToFleet::Forward(node, node::Input::Order(order)));
            }
            Effect::Commit(writes) => {
                let stored = peers.storage.persist(changes_for(writes));
                let committed = async {
                    stored.await;
                    Input::Committed
                };
                self.feed_later(committed, ctx);
            }
            Effect::Publish(view, tasks) => peers.publisher.publish(&job.record, view, tasks),
            Effect::ReadPayload => {
                let read = peers.storage.payload(job);
                self.feed_later(async { Input::PayloadRead(read.await) }, ctx);
            }
            Effect::ReadList => peers.publisher.ask_for_list(job.id),
            Effect::FindPort(node, grant) => self.find_port(node, grant, ctx),
            Effect::Started(wait) => peers.job_wait_seconds.observe(wait.as_secs_f64()),
            Effect::Push(link, message) => link.send(message),
            Effect::Answer(answer) => answer.send(),
        }
    }
}

impl<M: JobMachine> Actor for SessionActor<M> {
    type Context = Context<Self>;

    /// actix stops an actor that nobody has the address of, even with messages left in its mailbox.
    fn stopping(&mut self, _: &mut Context<Self>) -> Running {
        if self.is_closed { Running::Stop } else { Running::Continue }
    }
}

impl<M: JobMachine> Handler<ToSession> for SessionActor<M> {
    type Result = ();

    fn handle(&mut self, ToSession(input): ToSession, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}

impl<M: JobMachine> Handler<ToJob> for SessionActor<M> {
    type Result = ();

    fn handle(&mut self, message: ToJob, ctx: &mut Context<Self>) {
        match message {
            ToJob::Message(message) => self.feed(Input::Message(message), ctx),
            ToJob::Close => self.is_closed = true,
        }
    }
}
