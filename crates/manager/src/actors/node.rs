//! NodeActor: one for each machine. It drives that node's state machine.

use std::sync::Arc;

use actix::prelude::*;
use futures_util::future::join_all;
use rota_lifecycle::job::{Message, Request};
use rota_lifecycle::node::{Effect, Input, Node};
use rota_lifecycle::records::NodeRecord;
use rota_lifecycle::{Link, provision};
use rota_protocol::agent::{BlobId, Held, ToAgent};

use super::driver::{Alarm, Driver};
use crate::messages::{ToAccess, ToDirectory, ToFleet, ToJobs, ToNode, ToProviders, ToScheduler};
use crate::request::request;
use crate::settings::Settings;
use crate::store::{Storage, StoredOutput, changes_for, keys};

/// The addresses that nodes use. They all share one copy.
pub(crate) struct NodePeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) jobs: Recipient<ToJobs>,
    pub(crate) fleet: Recipient<ToFleet>,
    pub(crate) directory: Recipient<ToDirectory>,
    pub(crate) access: Recipient<ToAccess>,
    pub(crate) providers: Recipient<ToProviders>,
    pub(crate) output: StoredOutput,
}

/// Owns one node's machine, and carries out its effects.
pub(super) struct NodeActor {
    machine: Node,
    alarm: Alarm,
    peers: Arc<NodePeers>,
}

impl NodeActor {
    /// A stored node is published, and known to the scheduler, before this returns.
    pub(super) fn start(record: NodeRecord, peers: Arc<NodePeers>) -> Addr<Self> {
        Self::create(|ctx| {
            let mut node = Self { machine: Node::new(record), alarm: Alarm::default(), peers };
            node.start_machine(ctx);
            node
        })
    }

    fn offer_for_adoption(&mut self, processes: Vec<Held>, ctx: &mut Context<Self>) {
        let mut offers = Vec::new();
        for held in processes {
            let process = held.tag.process;
            let job = held.tag.job;
            let node = self.machine.name().clone();
            let offer = |reply| {
                let adopt = Request::Adopt { node, held: Box::new(held), reply };
                ToJobs::deliver(job, Message::Request(adopt))
            };
            let is_adopted = request(&self.peers.jobs, offer);
            offers.push(async move { (is_adopted.await == Ok(true)).then_some((process, job)) });
        }
        let adopted =
            async { Input::Adopted(join_all(offers).await.into_iter().flatten().collect()) };
        self.feed_later(adopted, ctx);
    }

    fn send_chunk(
        &self,
        link: Link<ToAgent>,
        snapshot: Option<BlobId>,
        number: u32,
        ctx: &mut Context<Self>,
    ) {
        let storage = self.peers.storage.clone();
        let sent = async move {
            let mut chunk = None;
            if let Some(snapshot) = snapshot {
                chunk = Storage::until_done(|| storage.value(keys::chunk(snapshot, number))).await;
            }
            link.send(ToAgent::Chunk(chunk));
        };
        // The actor waits, so that an agent has only one chunk on its way, however many it fetches.
        ctx.wait(sent.into_actor(self));
    }
}

impl Driver for NodeActor {
    type Machine = Node;

    fn parts(&mut self) -> (&mut Node, &mut Alarm, &Settings) {
        (&mut self.machine, &mut self.alarm, &self.peers.settings)
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let name = self.machine.name();
        let peers = &self.peers;
        match effect {
            Effect::Agent(link, message) => link.send(message),
            Effect::Scheduler(update) => {
                peers.scheduler.do_send(ToScheduler::Node(name.clone(), update))
            }
            Effect::Waiting(job, process, wait) => {
                peers.jobs.do_send(ToJobs::deliver(job, Message::Waiting(process, wait)));
            }
            Effect::Exited(job, process, exit) => {
                peers.jobs.do_send(ToJobs::deliver(job, Message::Exited(process, exit)));
            }
            Effect::OfferForAdoption(processes) => self.offer_for_adoption(processes, ctx),
            Effect::Commit(write) => {
                let stored = peers.storage.persist(changes_for([*write]));
                let committed = async {
                    stored.await;
                    Input::Committed
                };
                self.feed_later(committed, ctx);
            }
            Effect::SendChunk { link, snapshot, number } => {
                self.send_chunk(link, snapshot, number, ctx)
            }
            Effect::Publish(view) => peers.directory.do_send(ToDirectory::PublishNode(view)),
            Effect::AccountedFor(lost_work_in) => {
                peers.fleet.do_send(ToFleet::AccountedFor(name.clone(), lost_work_in));
            }
            Effect::Service(service) => {
                peers.fleet.do_send(ToFleet::Service(name.clone(), service))
            }
            Effect::RequestDrain => peers.fleet.do_send(ToFleet::RequestDrain(name.clone())),
            Effect::KeepOutput(output) => peers.output.keep(peers.settings.clock.wall(), output),
            Effect::Removed { was_transient } => {
                if was_transient {
                    // If the store refuses, the credential stays until an admin revokes it.
                    drop(request(&peers.access, |reply| ToAccess::RevokeNode(name.clone(), reply)));
                    let left = provision::Input::Left(name.clone());
                    peers.providers.do_send(ToProviders::Provisioner(left));
                }
                peers.directory.do_send(ToDirectory::ForgetNode(name.clone()));
                peers.fleet.do_send(ToFleet::Removed(name.clone()));
            }
            Effect::Log { is_warning: true, message } => tracing::warn!(node = %name, "{message}"),
            Effect::Log { is_warning: false, message } => tracing::info!(node = %name, "{message}"),
            Effect::Answer(answer) => answer.send(),
        }
    }
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl Handler<ToNode> for NodeActor {
    type Result = ();

    fn handle(&mut self, ToNode(input): ToNode, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}
