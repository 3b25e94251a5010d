//! A router is a manager with no nodes. It keeps jobs, listings and credentials as any manager
//! does, and its sessions hand their tasks to member clusters.

mod bookings;
mod calls;
mod legs;
mod link;
mod member;
mod relay;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, Addr};
use rota_federation::Places;
use rota_model::config::Config;
use rota_model::{Amount, Invalid, JobId, Name, Resources, TaskSet, invalid};
use rota_protocol::calls::{Load, MemberState};
use rota_protocol::{Failure, Ticket};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use crate::Cluster;
use crate::records::keys;
use bookings::BookingsActor;
use member::MemberActor;

pub(crate) use calls::Remote;
pub(crate) use link::Link;
pub(crate) use member::{Orphan, ToMember};
pub(crate) use relay::relay_session;

pub(crate) struct Federation {
    /// By name. They are fixed for as long as the router runs.
    pub(crate) members: Vec<Member>,
    pub(crate) places: watch::Sender<Places>,
    bookings: Addr<BookingsActor>,
}

pub(crate) struct Member {
    pub(crate) link: Arc<Link>,
    pub(crate) actor: Addr<MemberActor>,
    standing: watch::Receiver<Standing>,
}

#[derive(Clone, Default)]
struct Standing {
    state: MemberState,
    /// Why it is not up.
    message: Option<String>,
    load: Option<Load>,
}

/// Where a job's work is. It is stored before any of that is sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Spread {
    pub(crate) home: Option<Name>,
    /// How many tasks each member has been given.
    pub(crate) handed: BTreeMap<Name, u64>,
    /// By the key under which each is submitted.
    pub(crate) parts: BTreeMap<Uuid, Part>,
    /// A framework's session at each member: its handle, and its id there.
    sessions: BTreeMap<Name, (Uuid, JobId)>,
}

/// A range of a job's tasks, which is a job of its own at a member.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) member: Name,
    pub(crate) tasks: TaskSet,
    /// Unset, the member may or may not have it.
    pub(crate) job: Option<JobId>,
}

/// Where a task's latest attempt ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) member: Name,
    pub(crate) job: JobId,
    /// Attempts at other members, which this one does not count.
    pub(crate) earlier_attempts: u32,
}

impl Spread {
    pub(crate) async fn read(cluster: &Cluster, job: JobId) -> Result<Self, Failure> {
        Ok(cluster.storage.get(keys::of_job(keys::SPREADS, job)).await?.unwrap_or_default())
    }
}

/// What a file must hold, beyond being valid, to be a router's or a manager's.
pub fn check_config(config: &Config, is_router: bool) -> Result<(), Invalid> {
    match (is_router, config.members.is_empty()) {
        (true, true) => Err(invalid!("a router needs members; add [members.NAME] with a ticket")),
        (false, false) => Err(invalid!("[members] is for `rota router`; run that, or remove it")),
        _ => tickets(config).map(drop),
    }
}

fn tickets(config: &Config) -> Result<Vec<(Name, Ticket)>, Invalid> {
    let parse =
        |(name, member): (&Name, &rota_model::config::MemberConfig)| match member.ticket.parse() {
            Ok(ticket) => Ok((name.clone(), ticket)),
            Err(cause) => Err(invalid!("members.{name}.ticket: {cause}")),
        };
    config.members.iter().map(parse).collect()
}

impl Federation {
    /// `None` if the configuration names no members.
    pub(crate) async fn start(cluster: &Arc<Cluster>) -> Result<Option<Self>, Failure> {
        let tickets = tickets(&cluster.config())?;
        if tickets.is_empty() {
            return Ok(None);
        }
        let bookings = BookingsActor::load(cluster.storage.clone()).await?.start();
        let places = watch::Sender::new(Places::default());
        let start = |(index, (name, ticket))| {
            let (link, standing) =
                (Arc::new(Link::new(name, ticket, &cluster.identity)), watch::Sender::default());
            let watched = standing.subscribe();
            let actor =
                MemberActor::new(cluster.clone(), index, link.clone(), standing, places.clone());
            Member { link, actor: actor.start(), standing: watched }
        };
        Ok(Some(Self {
            members: tickets.into_iter().enumerate().map(start).collect(),
            places,
            bookings,
        }))
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.link.name == name)
    }

    pub(crate) fn member(&self, name: &str) -> Result<&Member, Failure> {
        let unknown = || rota_protocol::failure!(NotFound, "{name} is no longer a member");
        self.position(name).map(|at| &self.members[at]).ok_or_else(unknown)
    }

    /// As the policies see them. Headroom is how many tasks of this size there is room for, or with
    /// no size, the free memory.
    pub(crate) fn survey(&self, task: Amount) -> Vec<rota_federation::Member> {
        let describe = |member: &Member| {
            let Standing { state, load, .. } = &*member.standing.borrow();
            let free = load.as_ref().map(|load| load.capacity.amount() - load.used.amount());
            rota_federation::Member {
                name: member.link.name.clone(),
                active: *state != MemberState::Lost,
                timed_out: *state != MemberState::Up,
                headroom: free.map(|free| {
                    if task.is_zero() { free.memory_mib } else { task.copies_in(free) }
                }),
                load: load.as_ref().map(|load| load.pending_tasks),
            }
        };
        self.members.iter().map(describe).collect()
    }
}

impl Member {
    pub(crate) fn state(&self) -> MemberState {
        self.standing.borrow().state
    }

    /// How many such tasks it could run at once.
    pub(crate) fn slots(&self, task: &Resources) -> u64 {
        let capacity = self.standing.borrow().load.as_ref().map(|load| load.capacity.amount());
        let size = if task.amount.is_zero() { Amount::cpus(1) } else { task.amount };
        size.copies_in(capacity.unwrap_or_default())
    }
}
