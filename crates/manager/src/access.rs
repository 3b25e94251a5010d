//! AccessActor: tickets and credentials. Only their digests are kept.

use std::collections::HashMap;
use std::sync::Arc;

use actix::prelude::*;
use rota_model::{Name, Timestamp};
use rota_protocol::calls::CredentialView;
use rota_protocol::handshake::{Caller, Proof, Purpose, Role};
use rota_protocol::{Failure, Secret, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::Cluster;
use crate::cluster::{Outcome, Reply, messages};
use crate::records::keys;
use crate::storage::put;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub(crate) digest: blake3::Hash,
    /// Empty on an agents' ticket: each credential made from it is bound to its own node.
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
    /// Set on a ticket, which is good only for getting a credential.
    pub(crate) uses_left: Option<u32>,
    /// A router's users. `*` is everyone who is neither root nor an admin.
    pub(crate) acts_for: Vec<Name>,
}

/// Names the secret by which a leader knows its standbys.
pub(crate) const STANDBY: &[u8] = b"standby";

/// Who is calling. `revoked` closes when their credential goes.
pub struct Admission {
    pub caller: Caller,
    pub revoked: watch::Receiver<()>,
}

pub(crate) struct AccessActor {
    cluster: Arc<Cluster>,
    credentials: HashMap<blake3::Hash, (Credential, watch::Sender<()>)>,
    /// A standby's secret cannot be revoked.
    standbys: (blake3::Hash, watch::Sender<()>),
}

pub(crate) enum ToAccess {
    Issue(Credential, Outcome<()>),
    /// The caller is the one that a router or a standby acts for.
    Admit(Proof, Purpose, Option<Caller>, Outcome<Admission>),
    List(Caller, Reply<Vec<CredentialView>>),
    Revoke(Caller, String, Outcome<()>),
}

messages!(ToAccess);

impl Actor for AccessActor {
    type Context = Context<Self>;
}

impl Handler<ToAccess> for AccessActor {
    type Result = ();

    fn handle(&mut self, message: ToAccess, ctx: &mut Context<Self>) {
        match message {
            ToAccess::Issue(credential, reply) => {
                let spent =
                    self.credentials.values().map(|it| &it.0).filter(|it| !self.is_live(it));
                let spent = spent.map(|credential| credential.digest).collect();
                self.store(vec![credential], spent, reply, ctx, |_| Ok(()));
            }
            ToAccess::Admit(proof, _, Some(caller), reply)
                if proof.credential.digest() == self.standbys.0 =>
            {
                let caller =
                    if caller.is_admin() { caller } else { self.cluster.caller(caller.user) };
                reply.send(Ok(Admission { caller, revoked: self.standbys.1.subscribe() }));
            }
            ToAccess::Admit(proof, purpose, acting_for, reply) => {
                self.admit(proof, purpose, acting_for.map(|it| it.user), reply, ctx)
            }
            ToAccess::List(caller, reply) => {
                let mut views: Vec<_> = self.visible_to(&caller).map(view).collect();
                views.sort_by_key(|view| view.created_at);
                reply.send(views);
            }
            ToAccess::Revoke(caller, id, reply) => {
                let found =
                    self.visible_to(&caller).find(|it| view(it).id == id).map(|it| it.digest);
                match found {
                    Some(digest) => self.store(Vec::new(), vec![digest], reply, ctx, |_| Ok(())),
                    None => reply.send(Err(failure!(NotFound, "there is no credential {id:?}"))),
                }
            }
        }
    }
}

impl AccessActor {
    pub(crate) fn new(cluster: Arc<Cluster>, stored: Vec<Credential>) -> Self {
        let entries = stored.into_iter().map(|it| (it.digest, (it, watch::Sender::new(()))));
        let standbys = (cluster.identity.secret_for(STANDBY).digest(), watch::Sender::new(()));
        Self { cluster, credentials: entries.collect(), standbys }
    }

    fn is_live(&self, credential: &Credential) -> bool {
        credential.uses_left != Some(0)
            && credential.expires_at.is_none_or(|expiry| self.cluster.clock.wall() < expiry)
    }

    fn live(&self, secret: &Secret) -> Option<&(Credential, watch::Sender<()>)> {
        self.credentials.get(&secret.digest()).filter(|(credential, _)| self.is_live(credential))
    }

    fn visible_to(&self, caller: &Caller) -> impl Iterator<Item = &Credential> {
        let live = self.credentials.values().map(|it| &it.0).filter(|it| self.is_live(it));
        live.filter(|it| caller.is_admin() || it.name == caller.user && it.role == Role::User)
    }

    fn admit(
        &mut self,
        proof: Proof,
        purpose: Purpose,
        acting_for: Option<Name>,
        reply: Outcome<Admission>,
        ctx: &mut Context<Self>,
    ) {
        // A ticket also lets an agent take another name, as it must if its first was in use.
        let is_new = match (self.credentials.get(&proof.credential.digest()), &purpose) {
            (Some((old, _)), Purpose::Agent { node }) => {
                old.role == Role::Agent && old.uses_left.is_none() && old.name != *node
            }
            (old, _) => old.is_none(),
        };
        let ticket =
            self.live(&proof.ticket).map(|it| it.0.clone()).filter(|it| it.uses_left.is_some());
        let Some(mut ticket) = ticket.filter(|_| is_new) else {
            return reply.send(self.recognise(&proof.credential, &purpose, acting_for));
        };
        let name = match (&purpose, ticket.role) {
            (Purpose::Agent { node }, Role::Agent) => node.clone(),
            (Purpose::Agent { .. }, _) | (_, Role::Agent) => return reply.send(Err(wrong_kind())),
            _ => ticket.name.clone(),
        };
        let (digest, created_at) = (proof.credential.digest(), self.cluster.clock.wall());
        let credential = Credential {
            digest,
            name,
            created_at,
            expires_at: None,
            uses_left: None,
            ..ticket.clone()
        };
        ticket.uses_left = ticket.uses_left.map(|uses| uses - 1);
        let admitted =
            move |access: &Self| access.recognise(&proof.credential, &purpose, acting_for);
        self.store(vec![ticket, credential], Vec::new(), reply, ctx, admitted);
    }

    fn recognise(
        &self,
        secret: &Secret,
        purpose: &Purpose,
        acting_for: Option<Name>,
    ) -> Result<Admission, Failure> {
        let (credential, revoker) =
            self.live(secret).filter(|it| it.0.uses_left.is_none()).ok_or_else(|| {
                failure!(
                    Unauthenticated,
                    "this ticket or credential is spent, expired or revoked; get a new one"
                )
            })?;
        let (name, role) = (credential.name.clone(), credential.role);
        if let Some(user) = acting_for.filter(|_| !matches!(purpose, Purpose::Agent { .. })) {
            return Ok(Admission {
                caller: self.client_of(credential, user)?,
                revoked: revoker.subscribe(),
            });
        }
        let caller = match (purpose, role) {
            (Purpose::Agent { node }, Role::Agent) if *node != name => {
                return Err(failure!(
                    Forbidden,
                    "this credential is for node {name}; use that --name, or --join with a new ticket"
                ));
            }
            (Purpose::Agent { .. }, Role::Agent)
            | (Purpose::Calls | Purpose::Session, Role::Admin)
            | (Purpose::Calls, Role::Router) => Caller { user: name, role },
            (Purpose::Agent { .. }, _) | (_, Role::Agent | Role::Router) => {
                return Err(wrong_kind());
            }
            _ if self.cluster.config().admins.contains(&name) => {
                Caller { user: name, role: Role::Admin }
            }
            _ => Caller { user: name, role },
        };
        Ok(Admission { caller, revoked: revoker.subscribe() })
    }

    fn client_of(&self, router: &Credential, user: Name) -> Result<Caller, Failure> {
        let caller = self.cluster.caller(user);
        if caller.user == "root" {
            return Err(failure!(
                Forbidden,
                "a router never acts for root; log in to it as another user"
            ));
        }
        if !router.acts_for.iter().any(|it| *it == caller.user || it == "*" && !caller.is_admin()) {
            return Err(failure!(
                Forbidden,
                "the router may not act for {}; name them in `rota invite --router-for`",
                caller.user
            ));
        }
        Ok(caller)
    }

    /// The mailbox waits for the commit, so a ticket's last use cannot be spent twice.
    fn store<T: 'static>(
        &mut self,
        changed: Vec<Credential>,
        removed: Vec<blake3::Hash>,
        reply: Outcome<T>,
        ctx: &mut Context<Self>,
        answer: impl FnOnce(&Self) -> Result<T, Failure> + 'static,
    ) {
        let key = |digest: &blake3::Hash| [keys::CREDENTIALS, digest.as_bytes()].concat();
        let puts = changed.iter().map(|credential| put(key(&credential.digest), credential));
        let changes =
            puts.chain(removed.iter().map(|digest| Change::Delete(key(digest)))).collect();
        ctx.wait(self.cluster.storage.commit(changes).into_actor(self).map(
            move |stored, access, _| {
                reply.send(stored.and_then(|()| {
                    removed.iter().for_each(|digest| _ = access.credentials.remove(digest));
                    let entries =
                        changed.into_iter().map(|it| (it.digest, (it, watch::Sender::new(()))));
                    access.credentials.extend(entries);
                    answer(access)
                }));
            },
        ));
    }
}

fn wrong_kind() -> Failure {
    failure!(
        Forbidden,
        "a ticket from `rota invite --agent` is for `rota agent --join`, and any other for `rota login`"
    )
}

fn view(credential: &Credential) -> CredentialView {
    let Credential { digest, name, role, created_at, expires_at, uses_left, acts_for } =
        credential.clone();
    CredentialView {
        id: digest.to_hex()[..12].to_owned(),
        name,
        role,
        created_at,
        expires_at,
        uses_left,
        acts_for,
    }
}
