//! The member clusters, as the router last heard of them.

use std::sync::Arc;

use actix::{Actor, Recipient};
use rota_federation::Places;
use rota_manager::backend::Parts;
use rota_model::provider::ProviderView;
use rota_model::view::NodeView;
use rota_model::{Amount, Name};
use rota_protocol::calls::{ListNodes, ListProviders, Load, MemberState, MemberView};
use rota_protocol::{Failure, Ticket, failure};
use tokio::sync::watch;

use crate::client::{MemberClient, member_of};
use crate::member_actor::{MemberActor, MemberPeers, MemberStatus, ToMember};

/// Every member, by name. They are fixed for as long as the router runs, so an index names one.
pub(crate) struct Members {
    pub(crate) all: Vec<Member>,
    /// Which member has each node and rack.
    pub(crate) places: watch::Receiver<Places>,
}

/// One cluster behind the router.
pub(crate) struct Member {
    pub(crate) client: Arc<MemberClient>,
    pub(crate) actor: Recipient<ToMember>,
    status: watch::Receiver<MemberStatus>,
}

impl Members {
    /// Starts an actor that watches each.
    pub(crate) fn start(tickets: Vec<(Name, Ticket)>, parts: &Parts) -> Self {
        let places = watch::Sender::new(Places::default());
        let mut all = Vec::new();
        for (index, (name, ticket)) in tickets.into_iter().enumerate() {
            let client = Arc::new(MemberClient::new(name, ticket, &parts.identity));
            let (status_sender, status) = watch::channel(MemberStatus::default());
            let actor = MemberActor::new(MemberPeers {
                settings: parts.settings.clone(),
                storage: parts.storage.clone(),
                client: client.clone(),
                status: status_sender,
                places: places.clone(),
                index,
            });
            all.push(Member { client, actor: actor.start().recipient(), status });
        }
        Self { all, places: places.subscribe() }
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|member| member.client.name == name)
    }

    /// A stored record may name a member that has left the configuration.
    pub(crate) fn get(&self, name: &str) -> Result<&Member, Failure> {
        match self.index_of(name) {
            Some(index) => Ok(&self.all[index]),
            None => Err(failure!(NotFound, "{name} is no longer a member")),
        }
    }

    /// The members as the policies see them. Headroom is how many tasks of this size there is room
    /// for, or with no size, the free memory.
    pub(crate) fn survey(&self, task: Amount) -> Vec<rota_federation::Member> {
        let headroom = |load: &Load| {
            let free = load.capacity.amount() - load.used.amount();
            if task.is_zero() { free.memory_mib } else { task.copies_in(free) }
        };
        let describe = |member: &Member| {
            let status = member.status.borrow();
            rota_federation::Member {
                name: member.client.name.clone(),
                active: status.state != MemberState::Lost,
                timed_out: status.state != MemberState::Up,
                headroom: status.load.as_ref().map(headroom),
                load: status.load.as_ref().map(|load| load.pending_tasks),
            }
        };
        self.all.iter().map(describe).collect()
    }

    pub(crate) fn views(&self) -> Vec<MemberView> {
        self.all.iter().map(Member::view).collect()
    }

    /// The nodes of the members that are up: by member, and then by name.
    pub(crate) async fn list_nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure> {
        let first_member = query.after.as_ref().and_then(|node| self.index_of(member_of(node)));
        let mut nodes = Vec::new();
        for (index, member) in self.all.iter().enumerate().skip(first_member.unwrap_or(0)) {
            let client = &member.client;
            let is_wanted = query.only.as_ref().is_none_or(|only| member_of(only) == client.name);
            if !is_wanted || member.state() != MemberState::Up || nodes.len() >= query.limit {
                continue;
            }
            let after = query.after.as_ref().filter(|_| first_member == Some(index));
            let page = ListNodes {
                after: after.map(|node| client.localise(node)),
                limit: query.limit - nodes.len(),
                only: query.only.as_ref().map(|node| client.localise(node)),
            };
            for node in client.call(None, page).await? {
                nodes.push(NodeView { name: client.qualify(&node.name), ..node });
            }
        }
        Ok(nodes)
    }

    /// The providers of the members that are up. They and their nodes have their members' names in front.
    pub(crate) async fn list_providers(&self) -> Result<Vec<ProviderView>, Failure> {
        let mut providers = Vec::new();
        for Member { client, .. } in
            self.all.iter().filter(|member| member.state() == MemberState::Up)
        {
            for mut provider in client.call(None, ListProviders {}).await? {
                provider.name = client.qualify(&provider.name);
                for start in &mut provider.starts {
                    start.node = client.qualify(&start.node);
                }
                providers.push(provider);
            }
        }
        Ok(providers)
    }
}

impl Member {
    pub(crate) fn state(&self) -> MemberState {
        self.status.borrow().state
    }

    /// Whether its last check failed. A member that has not been checked yet has not.
    pub(crate) fn is_known_to_be_away(&self) -> bool {
        self.status.borrow().trouble.is_some()
    }

    /// How many tasks of this size it could run at once. Its providers start nodes only for tasks
    /// that it has been handed, so those nodes count before they exist.
    pub(crate) fn slots(&self, task: Amount) -> u64 {
        let most = |load: &Load| load.capacity.amount().zip(load.on_demand.amount(), u64::max);
        let capacity = self.status.borrow().load.as_ref().map(most);
        let size = if task.is_zero() { Amount::cpus(1) } else { task };
        size.copies_in(capacity.unwrap_or_default())
    }

    fn view(&self) -> MemberView {
        let MemberStatus { state, trouble, load } = self.status.borrow().clone();
        let Load { nodes, capacity, used, pending_tasks, .. } = load.unwrap_or_default();
        let name = self.client.name.clone();
        MemberView { name, state, message: trouble, nodes, capacity, used, pending_tasks }
    }
}
