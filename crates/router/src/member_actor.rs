//! MemberActor: watches one member, and tells each job when its parts there have changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_federation::Places;
use rota_federation::job::{Input, Orphan, ToMember};
use rota_manager::Settings;
use rota_manager::store::{Storage, keys};
use rota_model::JobId;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::view::NodeView;
use rota_protocol::calls::{
    Action, Control, Cursor, Event, Events, GetLoad, ListNodes, Load, MemberState, ReleaseParts,
    Submit,
};
use rota_protocol::{Code, Failure, PAGE_ROWS, Pages};
use rota_store::Change;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use crate::client::MemberClient;
use crate::messages::{ToDispatcher, ToMemberActor, ToRoutedJob};

/// Between checks of a member's load, and between tries at following its events.
const CHECK_PERIOD: Duration = Duration::from_millis(300);
/// Silence is counted in ticks and not in time, so that a router that was paused loses no member.
const TICK: Duration = Duration::from_millis(100);
/// A member that has not answered for this long gets no new work, even if no call has failed yet.
const QUIET_TIME: Duration = Duration::from_secs(2);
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

/// Where a MemberActor reads from and reports to.
pub(crate) struct MemberPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) client: Arc<MemberClient>,
    pub(crate) status: watch::Sender<MemberStatus>,
    pub(crate) places: watch::Sender<Places>,
    pub(crate) dispatcher: Recipient<ToDispatcher>,
    /// Of the member, among the places.
    pub(crate) index: usize,
}

/// Owns one member's status, and the list of its jobs that are watched.
pub(crate) struct MemberActor {
    peers: MemberPeers,
    watched: HashMap<JobId, (Uuid, Recipient<ToRoutedJob>)>,
    /// The parts that the member has yet to be told it may forget.
    released: Vec<JobId>,
    /// Since its last answer.
    silence: Duration,
    nodes_may_have_changed: bool,
    next_listing: Instant,
    may_have_orphans: bool,
}

impl Actor for MemberActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.check(ctx);
        self.follow_events(None, ctx);
        ctx.run_interval(TICK, |member, _| member.count_silence());
    }
}

impl Handler<ToMemberActor> for MemberActor {
    type Result = ();

    fn handle(&mut self, ToMemberActor(news, job): ToMemberActor, _: &mut Context<Self>) {
        match news {
            ToMember::Watch(remote, key) => {
                self.watched.insert(remote, (key, job));
            }
            ToMember::Release(remote) => {
                self.watched.remove(&remote);
                self.released.push(remote);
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
            released: Vec::new(),
            silence: Duration::ZERO,
            nodes_may_have_changed: true,
            next_listing: Instant::now(),
            may_have_orphans: true,
        }
    }

    /// Whether it has been dropped, and runs nothing more for the router.
    fn is_retired(&self) -> bool {
        let is_present = self.peers.settings.config().members.contains_key(&self.peers.client.name);
        !is_present && self.watched.is_empty() && self.released.is_empty()
    }

    /// Asks for the member's load.
    fn check(&mut self, ctx: &mut Context<Self>) {
        if self.is_retired() {
            ctx.run_later(CHECK_PERIOD, Self::check);
            return;
        }
        let client = self.peers.client.clone();
        let load = async move { client.call(None, GetLoad {}).await };
        ctx.spawn(load.into_actor(self).map(move |load, member, ctx| {
            match load {
                Ok(load) => member.note_answer(load, ctx),
                Err(failure) => member.note_trouble(failure.message),
            }
            ctx.run_later(CHECK_PERIOD, Self::check);
        }));
    }

    fn count_silence(&mut self) {
        self.silence += TICK;
        if self.silence >= QUIET_TIME.min(self.timeout()) {
            let known = self.peers.status.borrow().trouble.clone();
            self.note_trouble(known.unwrap_or_else(|| "it does not answer".to_owned()));
        }
    }

    /// The silence after which the member is lost. It allows for the pause between two checks, in
    /// which even a healthy member says nothing.
    fn timeout(&self) -> Duration {
        self.peers.settings.config().member_timeout.0 + CHECK_PERIOD
    }

    fn list_nodes_if_due(&mut self, ctx: &mut Context<Self>) {
        let began = Instant::now();
        if !self.nodes_may_have_changed || began < self.next_listing {
            return;
        }
        self.nodes_may_have_changed = false;
        self.next_listing = began + POLL_TIME;
        let client = self.peers.client.clone();
        let nodes = async move { list_nodes(&client).await };
        ctx.spawn(nodes.into_actor(self).map(move |nodes, member, _| {
            member.next_listing = Instant::now() + (LISTING_REST * began.elapsed()).min(POLL_TIME);
            match nodes {
                Ok(nodes) => member.record_places(nodes),
                Err(_) => member.nodes_may_have_changed = true,
            }
        }));
    }

    fn note_answer(&mut self, load: Load, ctx: &mut Context<Self>) {
        self.silence = Duration::ZERO;
        self.list_nodes_if_due(ctx);
        self.set_status(MemberStatus { state: MemberState::Up, trouble: None, load: Some(load) });
        if !self.released.is_empty() {
            let client = self.peers.client.clone();
            let call = ReleaseParts { jobs: std::mem::take(&mut self.released) };
            // If this is lost, the member keeps them for longer than it need.
            actix::spawn(async move { client.call(None, call).await });
        }
        if !self.may_have_orphans {
            return;
        }
        self.may_have_orphans = false;
        let cancelled = cancel_orphans(self.peers.client.clone(), self.peers.storage.clone());
        ctx.spawn(cancelled.into_actor(self).map(|cancelled, member, _| {
            member.may_have_orphans |= cancelled.is_err();
        }));
    }

    fn note_trouble(&mut self, trouble: String) {
        self.nodes_may_have_changed = true;
        let is_lost = self.silence >= self.timeout();
        let state = if is_lost { MemberState::Lost } else { MemberState::Silent };
        let load = self.peers.status.borrow().load.clone();
        self.set_status(MemberStatus { state, trouble: Some(trouble), load });
    }

    fn set_status(&self, status: MemberStatus) {
        if self.peers.status.borrow().state != status.state {
            let member = &self.peers.client.name;
            let cause = status.trouble.as_deref();
            tracing::info!(%member, state = ?status.state, cause, "the member's state has changed");
            self.peers.dispatcher.do_send(ToDispatcher::Reconsider);
        }
        self.peers.status.send_replace(status);
    }

    /// Records the member's nodes, each both as `MEMBER/NODE` and as `NODE`, since jobs may use either.
    fn record_places(&self, nodes: Vec<NodeView>) {
        let both_names = |node: NodeView| {
            [(self.peers.client.qualify(&node.name), node.rack.clone()), (node.name, node.rack)]
        };
        let names = nodes.into_iter().flat_map(both_names);
        self.peers.places.send_modify(|places| places.set(self.peers.index, names));
    }

    fn follow_events(&mut self, after: Option<Cursor>, ctx: &mut Context<Self>) {
        if self.is_retired() {
            ctx.run_later(CHECK_PERIOD, |member, ctx| member.follow_events(None, ctx));
            return;
        }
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
            job.do_send(ToRoutedJob(Input::PartChanged(*key)));
        }
    }

    fn hear(&mut self, event: &Event) {
        match event {
            Event::Job { job: remote } => {
                if let Some((key, job)) = self.watched.get(&remote.id) {
                    job.do_send(ToRoutedJob(Input::PartChanged(*key)));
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

/// Cancels a part that was given up, whose id at the member may not be known.
///
/// It submits a held placeholder under the part's key. If the part has arrived, that gives its id.
/// If it has not, the placeholder takes the key, so the part cannot start when it does arrive.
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
    client.call(user, Control { job, task: None, action: Action::Cancel }).await?;
    client.call(None, ReleaseParts { jobs: vec![job] }).await
}
