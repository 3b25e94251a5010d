//! MemberActor: watches one member, and tells each job when its parts there have changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_federation::Places;
use rota_manager::store::{Storage, keys};
use rota_manager::{Settings, actor_messages};
use rota_model::JobId;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::view::NodeView;
use rota_protocol::calls::{
    Action, Control, Cursor, Event, Events, GetLoad, ListNodes, Load, MemberState, Submit,
};
use rota_protocol::{Code, Failure, PAGE_ROWS, Pages};
use rota_store::Change;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use crate::client::MemberClient;
use crate::records::Orphan;

/// Between checks of a member's load, and between tries at following its events.
const CHECK_PERIOD: Duration = Duration::from_millis(300);
const POLL_TIME: Duration = Duration::from_secs(30);
/// After listing a member's nodes, it waits this many times as long as that took.
const LISTING_REST: u32 = 20;

/// What was last heard of a member.
#[derive(Clone, Default)]
pub(crate) struct MemberStatus {
    pub(crate) state: MemberState,
    /// Why it is not up. It is unset too before the first check.
    pub(crate) trouble: Option<String>,
    pub(crate) load: Option<Load>,
}

/// What a MemberActor can be told.
pub(crate) enum ToMember {
    /// Report changes of the member's job `remote`, which is the part with this key.
    Watch {
        remote: JobId,
        key: Uuid,
        job: Recipient<PartChanged>,
    },
    Unwatch(JobId),
    /// One more orphan has been stored.
    Orphaned,
}

/// To a job: the part with this key may have changed at its member.
pub(crate) struct PartChanged(pub(crate) Uuid);

actor_messages!(ToMember, PartChanged);

/// Where a MemberActor reads from and reports to.
pub(crate) struct MemberPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) client: Arc<MemberClient>,
    pub(crate) status: watch::Sender<MemberStatus>,
    pub(crate) places: watch::Sender<Places>,
    /// Of the member, among the places.
    pub(crate) index: usize,
}

/// Owns one member's status, and the list of its jobs that are watched.
pub(crate) struct MemberActor {
    peers: MemberPeers,
    watched: HashMap<JobId, (Uuid, Recipient<PartChanged>)>,
    silent_since: Option<Instant>,
    nodes_may_have_changed: bool,
    next_listing: Instant,
    may_have_orphans: bool,
}

impl Actor for MemberActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.check(ctx);
        self.follow_events(None, ctx);
    }
}

impl Handler<ToMember> for MemberActor {
    type Result = ();

    fn handle(&mut self, message: ToMember, _: &mut Context<Self>) {
        match message {
            ToMember::Watch { remote, key, job } => {
                self.watched.insert(remote, (key, job));
            }
            ToMember::Unwatch(remote) => {
                self.watched.remove(&remote);
            }
            ToMember::Orphaned => self.may_have_orphans = true,
        }
    }
}

impl MemberActor {
    pub(crate) fn new(peers: MemberPeers) -> Self {
        Self {
            peers,
            watched: HashMap::new(),
            silent_since: None,
            nodes_may_have_changed: true,
            next_listing: Instant::now(),
            may_have_orphans: true,
        }
    }

    /// Asks for the member's load, and for its nodes if those are due.
    fn check(&mut self, ctx: &mut Context<Self>) {
        let began = Instant::now();
        let lists_nodes = self.nodes_may_have_changed && self.next_listing <= began;
        if lists_nodes {
            self.nodes_may_have_changed = false;
        }
        let client = self.peers.client.clone();
        let checked = async move {
            let nodes = if lists_nodes { Some(list_nodes(&client).await?) } else { None };
            Ok((client.call(None, GetLoad {}).await?, nodes))
        };
        ctx.spawn(checked.into_actor(self).map(move |checked, member, ctx| {
            match checked {
                Ok((load, nodes)) => {
                    if let Some(nodes) = nodes {
                        member.record_places(nodes);
                        member.next_listing = Instant::now() + LISTING_REST * began.elapsed();
                    }
                    member.has_answered(load, ctx);
                }
                Err(failure) => member.has_failed(failure),
            }
            ctx.run_later(CHECK_PERIOD, Self::check);
        }));
    }

    fn has_answered(&mut self, load: Load, ctx: &mut Context<Self>) {
        self.silent_since = None;
        self.set_status(MemberStatus { state: MemberState::Up, trouble: None, load: Some(load) });
        if !self.may_have_orphans {
            return;
        }
        self.may_have_orphans = false;
        let cancelled = cancel_orphans(self.peers.client.clone(), self.peers.storage.clone());
        ctx.spawn(cancelled.into_actor(self).map(|cancelled, member, _| {
            member.may_have_orphans |= cancelled.is_err();
        }));
    }

    fn has_failed(&mut self, failure: Failure) {
        self.nodes_may_have_changed = true;
        let silence = self.silent_since.get_or_insert_with(Instant::now).elapsed();
        let is_lost = silence >= self.peers.settings.config().member_timeout.0;
        let state = if is_lost { MemberState::Lost } else { MemberState::Silent };
        let load = self.peers.status.borrow().load.clone();
        self.set_status(MemberStatus { state, trouble: Some(failure.message), load });
    }

    fn set_status(&self, status: MemberStatus) {
        if self.peers.status.borrow().state != status.state {
            let member = &self.peers.client.name;
            let cause = status.trouble.as_deref();
            tracing::info!(%member, state = ?status.state, cause, "the member's state has changed");
        }
        self.peers.status.send_replace(status);
    }

    /// A node may be named with or without its member.
    fn record_places(&self, nodes: Vec<NodeView>) {
        let both_names = |node: NodeView| {
            [(self.peers.client.qualify(&node.name), node.rack.clone()), (node.name, node.rack)]
        };
        let names = nodes.into_iter().flat_map(both_names);
        self.peers.places.send_modify(|places| places.set(self.peers.index, names));
    }

    fn follow_events(&mut self, after: Option<Cursor>, ctx: &mut Context<Self>) {
        let client = self.peers.client.clone();
        let timeout = if after.is_some() { POLL_TIME } else { Duration::ZERO };
        let page = async move { client.call(None, Events { after, job: None, timeout }).await };
        ctx.spawn(page.into_actor(self).map(move |page, member, ctx| {
            let Ok(page) = page else {
                ctx.run_later(CHECK_PERIOD, |member, ctx| member.follow_events(None, ctx));
                return;
            };
            if page.missed || after.is_none() {
                member.assume_all_changed();
            }
            for event in &page.events {
                member.hear(event);
            }
            member.follow_events(Some(page.cursor), ctx);
        }));
    }

    fn assume_all_changed(&mut self) {
        self.nodes_may_have_changed = true;
        for (key, job) in self.watched.values() {
            job.do_send(PartChanged(*key));
        }
    }

    fn hear(&mut self, event: &Event) {
        match event {
            Event::Job { job: remote } => {
                if let Some((key, job)) = self.watched.get(&remote.id) {
                    job.do_send(PartChanged(*key));
                }
            }
            Event::Node { .. } => self.nodes_may_have_changed = true,
            _ => {}
        }
    }
}

async fn list_nodes(client: &MemberClient) -> Result<Vec<NodeView>, Failure> {
    let mut nodes = Pages::<NodeView>::default();
    while nodes.has_more() {
        let after = nodes.rows().last().map(|node| node.name.clone());
        nodes.add(client.call(None, ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
    }
    Ok(nodes.into_rows())
}

async fn cancel_orphans(client: Arc<MemberClient>, storage: Storage) -> Result<(), Failure> {
    for orphan in storage.all::<Orphan>(&keys::orphans(&client.name)).await? {
        let key = keys::orphan(&client.name, orphan.key);
        match cancel_orphan(&client, orphan).await {
            Err(failure) if failure.code == Code::Unavailable => return Err(failure),
            // A member that refuses it never took it.
            Ok(()) | Err(_) => storage.commit(vec![Change::Delete(key)]).await?,
        }
    }
    Ok(())
}

/// Submitting under the part's key finds its job, or else takes the key from a submit that is late.
async fn cancel_orphan(client: &MemberClient, orphan: Orphan) -> Result<(), Failure> {
    let spec = JobSpec {
        name: "withdrawn".to_owned(),
        pool: orphan.pool,
        hold: true,
        wait_for_node: true,
        ..JobSpec::default()
    };
    let command = Command { argv: vec!["true".into()], ..Command::default() };
    let placeholder = Submission { spec, command, ..Submission::default() };
    let user = Some(&orphan.user);
    let job = client.call(user, Submit { job: placeholder, nonce: Some(orphan.key) }).await?;
    client.call(user, Control { job, task: None, action: Action::Cancel }).await
}
