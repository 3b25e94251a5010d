//! MemberActor: watches one member, and tells each session when its parts there have changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_federation::Places;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::view::NodeView;
use rota_model::{JobId, Name};
use rota_protocol::calls::{
    Action, Control, Cursor, Event, EventPage, Events, GetLoad, ListNodes, MemberState, Submit,
};
use rota_protocol::{Code, Failure, PAGE_ROWS, Pages};
use rota_store::Change;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Link, Standing};
use crate::Cluster;
use crate::cluster::messages;
use crate::jobs::ToJobs;
use crate::records::keys;
use crate::session::Notice;
use crate::storage::Storage;

const PULSE_PERIOD: Duration = Duration::from_millis(300);
const POLL_TIME: Duration = Duration::from_secs(30);
/// A large member's nodes are listed again no more often than this many times as long as that took.
const LISTING_REST: u32 = 20;

pub(crate) struct MemberActor {
    cluster: Arc<Cluster>,
    index: usize,
    link: Arc<Link>,
    standing: watch::Sender<Standing>,
    places: watch::Sender<Places>,
    /// For each of the member's jobs that is a part of one here: which, and which part.
    watched: HashMap<JobId, (JobId, Uuid)>,
    silent_since: Option<Instant>,
    nodes_changed: bool,
    next_listing: Instant,
    has_orphans: bool,
}

/// A part that was given up. It is cancelled when its member is next heard from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orphan {
    pub(crate) user: Name,
    pub(crate) pool: Option<Name>,
    pub(crate) key: Uuid,
}

pub(crate) enum ToMember {
    Watch(JobId, (JobId, Uuid)),
    Unwatch(JobId),
    /// One more has been stored.
    Orphaned,
}

messages!(ToMember);

impl Actor for MemberActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.take_pulse(ctx);
        self.follow(None, ctx);
    }
}

impl Handler<ToMember> for MemberActor {
    type Result = ();

    fn handle(&mut self, message: ToMember, _: &mut Context<Self>) {
        match message {
            ToMember::Watch(remote, part) => _ = self.watched.insert(remote, part),
            ToMember::Unwatch(remote) => _ = self.watched.remove(&remote),
            ToMember::Orphaned => self.has_orphans = true,
        }
    }
}

impl MemberActor {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        index: usize,
        link: Arc<Link>,
        standing: watch::Sender<Standing>,
        places: watch::Sender<Places>,
    ) -> Self {
        let (watched, silent_since, next_listing) = (HashMap::new(), None, Instant::now());
        Self {
            cluster,
            index,
            link,
            standing,
            places,
            watched,
            silent_since,
            nodes_changed: true,
            next_listing,
            has_orphans: true,
        }
    }

    fn take_pulse(&mut self, ctx: &mut Context<Self>) {
        let (link, began) = (self.link.clone(), Instant::now());
        let relist = self.next_listing <= began && std::mem::take(&mut self.nodes_changed);
        let pulse = async move {
            let nodes = if relist { Some(list_nodes(&link).await?) } else { None };
            Ok::<_, Failure>((link.call(None, GetLoad {}).await?, nodes))
        };
        ctx.spawn(pulse.into_actor(self).map(move |pulse, member, ctx| {
            match pulse {
                Ok((load, nodes)) => {
                    if let Some(nodes) = nodes {
                        member.place(nodes);
                        member.next_listing = Instant::now() + LISTING_REST * began.elapsed();
                    }
                    member.silent_since = None;
                    member.stand(Standing {
                        state: MemberState::Up,
                        message: None,
                        load: Some(load),
                    });
                    member.cancel_orphans(ctx);
                }
                Err(failure) => {
                    member.nodes_changed = true;
                    let silence = member.silent_since.get_or_insert_with(Instant::now).elapsed();
                    let is_lost = silence >= member.cluster.config().member_timeout.0;
                    let state = if is_lost { MemberState::Lost } else { MemberState::Silent };
                    let load = member.standing.borrow().load.clone();
                    member.stand(Standing { state, message: Some(failure.message), load });
                }
            }
            ctx.run_later(PULSE_PERIOD, Self::take_pulse);
        }));
    }

    fn stand(&self, standing: Standing) {
        let (state, cause) = (standing.state, standing.message.clone());
        if self.standing.send_replace(standing).state != state {
            tracing::info!(member = %self.link.name, ?state, cause, "the member's state has changed");
        }
    }

    /// A node may be named with or without its member.
    fn place(&self, nodes: Vec<NodeView>) {
        let both = |node: NodeView| {
            [(self.link.qualify(&node.name), node.rack.clone()), (node.name, node.rack)]
        };
        self.places.send_modify(|places| places.set(self.index, nodes.into_iter().flat_map(both)));
    }

    fn cancel_orphans(&mut self, ctx: &mut Context<Self>) {
        if std::mem::take(&mut self.has_orphans) {
            let cancelled = cancel_orphans(self.link.clone(), self.cluster.storage.clone());
            ctx.spawn(
                cancelled
                    .into_actor(self)
                    .map(|done, member, _| member.has_orphans |= done.is_err()),
            );
        }
    }

    fn follow(&mut self, after: Option<Cursor>, ctx: &mut Context<Self>) {
        let (link, timeout) = (self.link.clone(), after.map_or(Duration::ZERO, |_| POLL_TIME));
        let page = async move { link.call(None, Events { after, job: None, timeout }).await };
        ctx.spawn(page.into_actor(self).map(move |page, member, ctx| match page {
            Ok(page) => {
                member.hear(&page, page.missed || after.is_none());
                member.follow(Some(page.cursor), ctx);
            }
            Err(_) => _ = ctx.run_later(PULSE_PERIOD, |member, ctx| member.follow(None, ctx)),
        }));
    }

    fn hear(&mut self, page: &EventPage, missed: bool) {
        let tell = |&(job, part): &(JobId, Uuid)| {
            self.cluster.jobs.do_send(ToJobs::Forward(job, Notice::PartChanged(part)))
        };
        if missed {
            self.watched.values().for_each(tell);
        }
        self.nodes_changed |= missed;
        for event in &page.events {
            match event {
                Event::Job { job } => self.watched.get(&job.id).into_iter().for_each(tell),
                Event::Node { .. } => self.nodes_changed = true,
                _ => {}
            }
        }
    }
}

async fn list_nodes(link: &Link) -> Result<Vec<NodeView>, Failure> {
    let mut nodes = Pages::<NodeView>::default();
    while nodes.has_more() {
        let after = nodes.rows().last().map(|node| node.name.clone());
        nodes.add(link.call(None, ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
    }
    Ok(nodes.into_rows())
}

/// Submitting under the part's key finds its job, or else takes the key from a submit that is late.
async fn cancel_orphans(link: Arc<Link>, storage: Storage) -> Result<(), Failure> {
    let mut orphans = Vec::<Orphan>::new();
    storage.each(&keys::orphans(&link.name), &[], |_, orphan| orphans.push(orphan)).await?;
    for Orphan { user, pool, key } in orphans {
        let spec = JobSpec {
            name: "withdrawn".to_owned(),
            pool,
            hold: true,
            wait_for_node: true,
            ..JobSpec::default()
        };
        let command = Command { argv: vec!["true".into()], ..Command::default() };
        let cancel = async {
            let job = Submission { spec, command, ..Submission::default() };
            let job = link.call(Some(&user), Submit { job, nonce: Some(key) }).await?;
            link.call(Some(&user), Control { job, task: None, action: Action::Cancel }).await
        };
        match cancel.await {
            Err(failure) if failure.code == Code::Unavailable => return Err(failure),
            _ => storage.commit(vec![Change::Delete(keys::orphan(&link.name, key))]).await?,
        }
    }
    Ok(())
}
