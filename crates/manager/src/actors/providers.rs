//! ProviderActor: drives the provisioner, and carries its orders to the outer systems.

use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use rota_lifecycle::node;
use rota_lifecycle::provision::{Effect, Input, Operation, Order, Provisioner, StartRecord};
use rota_model::view::Explanation;
use rota_model::{JobId, Name};
use rota_protocol::handshake::Role;
use rota_protocol::{Fingerprint, Secret, Ticket};
use rota_providers::{Host, NewNode, OuterSystems, Provider};
use rota_store::Change;

use super::driver::{Alarm, Driver};
use crate::messages::{Credential, ToAccess, ToFleet, ToProviders, ToScheduler};
use crate::request::{Reply, request};
use crate::settings::Settings;
use crate::store::{Storage, keys, put};

/// How often the waiting work is looked at, while any provider is configured.
const CENSUS_PERIOD: Duration = Duration::from_millis(250);

/// What the ProviderActor uses.
pub(crate) struct ProviderPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) fleet: Recipient<ToFleet>,
    pub(crate) access: Recipient<ToAccess>,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) host: Host,
}

/// Owns the [`Provisioner`], and the processes that it has had started.
pub(crate) struct ProviderActor {
    machine: Provisioner,
    alarm: Alarm,
    peers: Rc<ProviderPeers>,
    systems: Rc<OuterSystems>,
}

impl ProviderActor {
    pub(crate) fn new(peers: ProviderPeers, stored: Vec<StartRecord>) -> Self {
        Self {
            machine: Provisioner::new(stored, peers.host.runs, CENSUS_PERIOD),
            alarm: Alarm::default(),
            peers: Rc::new(peers),
            systems: Rc::default(),
        }
    }

    fn explain(
        &self,
        job: JobId,
        why: Explanation,
        reply: Reply<Explanation>,
        ctx: &mut Context<Self>,
    ) {
        let census = request(&self.peers.scheduler, |reply| ToScheduler::Census(Some(job), reply));
        ctx.spawn(census.into_actor(self).map(|census, actor, _| {
            let census = census.unwrap_or_default();
            reply.send(
                actor.peers.settings.with_world(|world| actor.machine.explain(world, census, why)),
            );
        }));
    }
}

impl Driver for ProviderActor {
    type Machine = Provisioner;

    fn parts(&mut self) -> (&mut Provisioner, &mut Alarm, &Settings) {
        (&mut self.machine, &mut self.alarm, &self.peers.settings)
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let peers = &self.peers;
        match effect {
            Effect::TakeCensus => {
                let census = request(&peers.scheduler, |reply| ToScheduler::Census(None, reply));
                ctx.spawn(census.into_actor(self).map(|census, actor, ctx| {
                    // Otherwise the manager is stopping.
                    if let Ok(census) = census {
                        actor.feed(Input::Census(Box::new(census)), ctx);
                    }
                }));
            }
            Effect::Store(record) => {
                let stored = peers.storage.persist(vec![put(keys::start(&record.node), &record)]);
                let input = async move {
                    stored.await;
                    Input::Stored(record.node)
                };
                self.feed_later(input, ctx);
            }
            Effect::Forget(node) => {
                // In this order, a crash leaves no ticket that nothing would ever revoke.
                let revoked =
                    request(&peers.access, |reply| ToAccess::RevokeNode(node.clone(), reply));
                let storage = peers.storage.clone();
                let forgotten = async move {
                    if let Ok(Ok(())) = revoked.await {
                        storage.persist(vec![Change::Delete(keys::start(&node))]).await;
                    }
                };
                ctx.spawn(forgotten.into_actor(self));
            }
            Effect::Order(order) => {
                self.feed_later(carry_out_order(*order, peers.clone(), self.systems.clone()), ctx);
            }
            Effect::Dismiss(name, reason) => {
                peers.fleet.do_send(ToFleet::Forward(name, node::Input::Dismiss(reason)));
            }
            Effect::Warn { provider, message } => tracing::warn!(%provider, "{message}"),
            Effect::Answer(answer) => answer.send(),
        }
    }
}

/// Starts, lists or stops outer jobs, and gives the outcome as an input for the provisioner.
async fn carry_out_order(
    order: Order,
    peers: Rc<ProviderPeers>,
    systems: Rc<OuterSystems>,
) -> Input {
    let Order { provider: name, config, operation } = order;
    let cluster = peers.settings.cluster_id;
    let kill_grace = peers.settings.config().kill_grace.0;
    let provider =
        Provider { cluster, name: &name, config: &config, kill_grace, host: &peers.host };
    match operation {
        Operation::Start { node, runs } => {
            let started = match invite(&peers, &node).await {
                Ok(ticket) => systems.start(provider, &NewNode { name: node, runs, ticket }).await,
                Err(error) => Err(error),
            };
            Input::Started(name, started)
        }
        Operation::List { submitted } => {
            let listed = systems.list(provider, &submitted).await;
            Input::Listed(name, listed)
        }
        Operation::Stop { node, outer_id } => {
            let stopped = systems.stop(provider, &node, outer_id).await;
            Input::Stopped(name, stopped)
        }
    }
}

/// Makes a ticket for one use, by one node. It lasts for as long as the node's start does.
async fn invite(peers: &ProviderPeers, node: &Name) -> Result<Ticket, String> {
    let settings = &peers.settings;
    let addresses = settings.addresses();
    if addresses.is_empty() {
        return Err(
            "its nodes could not reach the manager; start that with --listen ADDR".to_owned()
        );
    }
    let secret = Secret::random();
    let ticket = Credential {
        digest: secret.digest(),
        name: node.clone(),
        role: Role::Agent,
        created_at: settings.clock.wall(),
        expires_at: None,
        uses_left: Some(1),
        acts_for: Vec::new(),
        maker: Some((&settings.owner()).into()),
        is_token: false,
    };
    let issued = request(&peers.access, |reply| ToAccess::Issue(ticket, reply)).await;
    issued.flatten().map_err(|failure| format!("no ticket could be made: {failure}"))?;
    Ok(Ticket { addresses, fingerprint: peers.fingerprint, secret })
}

impl Actor for ProviderActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.start_machine(ctx);
    }
}

impl Handler<ToProviders> for ProviderActor {
    type Result = ();

    fn handle(&mut self, message: ToProviders, ctx: &mut Context<Self>) {
        match message {
            ToProviders::Provisioner(input) => self.feed(input, ctx),
            ToProviders::List(reply) => {
                reply.send(self.peers.settings.with_world(|world| self.machine.views(world)));
            }
            ToProviders::Explain(job, why, reply) => self.explain(job, why, reply, ctx),
        }
    }
}
