//! The member clusters, as the router last heard of them.

use std::sync::{Arc, RwLock};

use actix::{Actor, Recipient};
use futures_util::future::join_all;
use rota_federation::Places;
use rota_federation::names::member_of;
use rota_manager::Settings;
use rota_manager::store::Storage;
use rota_model::provider::ProviderView;
use rota_model::view::{NodeView, PoolView};
use rota_model::{Amount, Name};
use rota_protocol::calls::{ListNodes, ListPools, ListProviders, Load, MemberState, MemberView};
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, Login, Ticket, failure};
use tokio::sync::watch;

use crate::client::MemberClient;
use crate::member_actor::{MemberActor, MemberPeers, MemberStatus};
use crate::messages::{ToDispatcher, ToMemberActor};

/// Every cluster that has been a member since the router started. The list only grows, so an index
/// names one. A member that is dropped gets no more work, and finishes what it runs.
pub(crate) struct Members {
    list: RwLock<Vec<Arc<Member>>>,
    /// Which member has each node and rack.
    pub(crate) places: watch::Sender<Places>,
    settings: Settings,
    storage: Storage,
    identity: Identity,
    dispatcher: Recipient<ToDispatcher>,
}

/// One cluster behind the router.
pub(crate) struct Member {
    pub(crate) client: Arc<MemberClient>,
    pub(crate) actor: Recipient<ToMemberActor>,
    status: watch::Receiver<MemberStatus>,
}

impl Members {
    pub(crate) fn new(
        settings: Settings,
        storage: Storage,
        identity: Identity,
        dispatcher: Recipient<ToDispatcher>,
    ) -> Self {
        Self {
            list: RwLock::default(),
            places: watch::Sender::default(),
            settings,
            storage,
            identity,
            dispatcher,
        }
    }

    /// Takes up the configuration's tickets, and starts an actor that watches each new member.
    pub(crate) fn take_up(&self, tickets: Vec<(Name, Ticket)>) {
        let mut list = self.list.write().expect("nothing panics while it holds the members");
        for (name, ticket) in tickets {
            // The credential is worked out, and not stored, so that every standby has the same.
            let credential = self.identity.secret_for(ticket.secret.digest().as_bytes());
            let login = Login { ticket, credential };
            if let Some(known) = list.iter().find(|member| member.client.name == name) {
                known.client.set_login(login);
                continue;
            }
            let client = Arc::new(MemberClient::new(name, login));
            let (status_sender, status) = watch::channel(MemberStatus::default());
            let actor = MemberActor::new(MemberPeers {
                settings: self.settings.clone(),
                storage: self.storage.clone(),
                client: client.clone(),
                status: status_sender,
                places: self.places.clone(),
                dispatcher: self.dispatcher.clone(),
                index: list.len(),
            });
            list.push(Arc::new(Member { client, actor: actor.start().recipient(), status }));
        }
        self.dispatcher.do_send(ToDispatcher::Reconsider);
    }

    pub(crate) fn all(&self) -> Vec<Arc<Member>> {
        self.list.read().expect("nothing panics while it holds the members").clone()
    }

    /// Those that the configuration has now, by name.
    pub(crate) fn present(&self) -> Vec<Arc<Member>> {
        self.settings.config().members.keys().filter_map(|name| self.get(name).ok()).collect()
    }

    pub(crate) fn present_names(&self) -> Vec<Name> {
        self.settings.config().members.keys().cloned().collect()
    }

    /// The member with this name. It fails for one that was dropped before the router started,
    /// which a stored record may still name.
    pub(crate) fn get(&self, name: &str) -> Result<Arc<Member>, Failure> {
        let list = self.list.read().expect("nothing panics while it holds the members");
        let found = list.iter().find(|member| member.client.name == name).cloned();
        found.ok_or_else(|| failure!(NotFound, "there is no member {name:?}; see `rota members`"))
    }

    pub(crate) fn is_present(&self, member: &Member) -> bool {
        self.settings.config().members.contains_key(&member.client.name)
    }

    fn up(&self) -> impl Iterator<Item = Arc<MemberClient>> + use<> {
        let up = self.present().into_iter().filter(|member| member.state() == MemberState::Up);
        up.map(|member| member.client.clone())
    }

    /// The members as the policies see them. Headroom is how many tasks of this size there is room
    /// for, or with no size, the free memory.
    pub(crate) fn survey(&self, task: Amount) -> Vec<rota_federation::Member> {
        let headroom = |load: &Load| {
            let free = load.capacity.amount() - load.used.amount();
            if task.is_zero() { free.memory_mib } else { task.copies_in(free) }
        };
        let describe = |member: &Arc<Member>| {
            let status = member.status.borrow();
            rota_federation::Member {
                name: member.client.name.clone(),
                active: status.state != MemberState::Lost && self.is_present(member),
                timed_out: status.state != MemberState::Up,
                headroom: status.load.as_ref().map(headroom),
                load: status.load.as_ref().map(|load| load.pending_tasks),
            }
        };
        self.all().iter().map(describe).collect()
    }

    pub(crate) fn views(&self) -> Vec<MemberView> {
        self.present().iter().map(|member| member.view()).collect()
    }

    /// The nodes of the members that are up: by member, and then by name.
    pub(crate) async fn list_nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure> {
        let first_member = query.after.as_deref().map(member_of);
        let mut nodes = Vec::new();
        for client in self.up().filter(|client| Some(client.name.as_str()) >= first_member) {
            let is_wanted = query.only.as_ref().is_none_or(|only| member_of(only) == client.name);
            if !is_wanted || nodes.len() >= query.limit {
                continue;
            }
            let after = query.after.as_ref().filter(|_| first_member == Some(&client.name));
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
        for client in self.up() {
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

    /// The pools of each member that is up, and answers.
    pub(crate) async fn list_pools(&self) -> Vec<PoolView> {
        let list = async |client: Arc<MemberClient>| client.call(None, ListPools {}).await;
        let answers = join_all(self.up().map(list)).await;
        answers.into_iter().filter_map(Result::ok).flatten().collect()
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

    fn view(&self) -> MemberView {
        let MemberStatus { state, trouble, load } = self.status.borrow().clone();
        let Load { nodes, capacity, used, pending_tasks, .. } = load.unwrap_or_default();
        let name = self.client.name.clone();
        MemberView { name, state, message: trouble, nodes, capacity, used, pending_tasks }
    }
}
