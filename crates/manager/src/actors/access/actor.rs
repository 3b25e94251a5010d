//! AccessActor: tickets and credentials. Only their digests are kept.

use std::collections::{HashMap, HashSet};

use actix::prelude::*;
use rota_model::{Name, limits};
use rota_protocol::calls::CredentialView;
use rota_protocol::handshake::{Basis, Caller, Proof, Purpose, Role};
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, Secret, failure};
use rota_store::Change;
use tokio::sync::watch;

use super::rights::{Entry, LONGEST_CHAIN, Rights};
use crate::messages::{Admission, Credential, Maker, ToAccess};
use crate::request::Outcome;
use crate::settings::Settings;
use crate::store::{Storage, keys, put};

/// Names the secret by which a leader knows its standbys.
pub(crate) const STANDBY_SECRET: &[u8] = b"standby";
/// Names the secret by which the manager's owner calls from a machine that shares its home.
pub(crate) const OWNER_SECRET: &[u8] = b"owner";
/// A credential's id is this many hexadecimal digits of its digest.
const ID_DIGITS: usize = 12;
/// How many credentials are checked for their end, on average, for each one that is issued.
const CHECKS_PER_ISSUE: usize = 64;

/// Owns every ticket and credential, and says who each connection is.
pub(crate) struct AccessActor {
    settings: Settings,
    storage: Storage,
    credentials: HashMap<blake3::Hash, Entry>,
    /// The digests of each user's or node's credentials.
    digests_by_name: HashMap<Name, HashSet<blake3::Hash>>,
    /// How many have been issued since [`Self::sweep`] last checked them all.
    issued_since_sweep: usize,
    standby_digest: blake3::Hash,
    owner_digest: blake3::Hash,
    /// The revoker of those two secrets. It is never dropped, since they cannot be revoked.
    lasting_revoker: watch::Sender<()>,
}

impl Actor for AccessActor {
    type Context = Context<Self>;
}

impl Handler<ToAccess> for AccessActor {
    type Result = ();

    fn handle(&mut self, message: ToAccess, ctx: &mut Context<Self>) {
        match message {
            ToAccess::Issue(credential, reply) => {
                if let Err(refusal) = self.check_new(&credential) {
                    return reply.send(Err(refusal));
                }
                let ended = self.sweep();
                self.store(vec![credential], ended, ctx, |_, stored| reply.send(stored));
            }
            ToAccess::Check(maker, reply) => {
                let role = self.rights().of_maker(&maker);
                let Maker { user, basis, .. } = maker;
                reply.send(role.map(|role| Caller { user, role, basis }).ok_or_else(has_ended));
            }
            ToAccess::Admit { proof, acting_for: Some(caller), reply, .. }
                if proof.credential.digest() == self.standby_digest =>
            {
                // A standby knows its own owner to be an admin, and leaves the others to the leader.
                let caller =
                    if caller.is_admin() { caller } else { self.settings.caller(caller.user) };
                reply.send(Ok(Admission { caller, revoked: self.lasting_revoker.subscribe() }));
            }
            ToAccess::Admit { proof, acting_for: None, reply, .. }
                if proof.credential.digest() == self.owner_digest =>
            {
                let caller = self.settings.owner();
                reply.send(Ok(Admission { caller, revoked: self.lasting_revoker.subscribe() }));
            }
            ToAccess::Admit { proof, purpose, acting_for, reply } => {
                let acting_for = acting_for.map(|caller| caller.user);
                self.admit(proof, purpose, acting_for, reply, ctx);
            }
            ToAccess::List(caller, reply) => {
                let mut views: Vec<_> =
                    self.visible_to(&caller).map(|credential| self.view(credential)).collect();
                views.sort_by_key(|view| view.created_at);
                reply.send(views);
            }
            ToAccess::RevokeNode(node, reply) => {
                let its_own = self.named(&node).filter(|credential| credential.role == Role::Agent);
                let digests: Vec<_> = its_own.map(|credential| credential.digest).collect();
                if digests.is_empty() {
                    return reply.send(Ok(()));
                }
                self.store(Vec::new(), digests, ctx, |_, stored| reply.send(stored));
            }
            ToAccess::Revoke(caller, id, reply) => {
                let found = self.visible_to(&caller).find(|credential| id_of(credential) == id);
                match found.map(|credential| credential.digest) {
                    Some(digest) => {
                        let removed = self.ended_with(digest);
                        self.store(Vec::new(), removed, ctx, |_, stored| reply.send(stored));
                    }
                    None => reply.send(Err(failure!(NotFound, "there is no credential {id:?}"))),
                }
            }
        }
    }
}

impl AccessActor {
    pub(crate) fn new(
        settings: Settings,
        storage: Storage,
        identity: &Identity,
        stored: Vec<Credential>,
    ) -> Self {
        let mut access = Self {
            settings,
            storage,
            credentials: HashMap::new(),
            digests_by_name: HashMap::new(),
            issued_since_sweep: 0,
            standby_digest: identity.secret_for(STANDBY_SECRET).digest(),
            owner_digest: identity.secret_for(OWNER_SECRET).digest(),
            lasting_revoker: watch::Sender::new(()),
        };
        for credential in stored {
            access.enter(credential);
        }
        access
    }

    fn enter(&mut self, credential: Credential) {
        // An agent may keep its secret and take another name.
        self.remove(&credential.digest);
        self.digests_by_name.entry(credential.name.clone()).or_default().insert(credential.digest);
        let revoker = watch::Sender::new(());
        self.credentials.insert(credential.digest, Entry { credential, revoker });
    }

    fn remove(&mut self, digest: &blake3::Hash) {
        let Some(entry) = self.credentials.remove(digest) else { return };
        let name = &entry.credential.name;
        let digests = self.digests_by_name.get_mut(name).expect("each credential is indexed");
        digests.remove(digest);
        if digests.is_empty() {
            self.digests_by_name.remove(name);
        }
    }

    fn named(&self, name: &Name) -> impl Iterator<Item = &Credential> {
        let digests = self.digests_by_name.get(name).into_iter().flatten();
        digests.map(|digest| &self.credentials[digest].credential)
    }

    fn all(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.values().map(|entry| &entry.credential)
    }

    fn is_live(&self, credential: &Credential) -> bool {
        self.rights().of_credential(credential).is_some()
    }

    fn rights(&self) -> Rights<'_> {
        Rights::new(&self.settings, &self.credentials)
    }

    fn ended(&self) -> Vec<blake3::Hash> {
        let ended = self.all().filter(|credential| !self.is_live(credential));
        ended.map(|credential| credential.digest).collect()
    }

    /// What to delete as a credential is issued: all that has ended, now and then. The more there
    /// are, the less often they are checked. One that has ended is of no use meanwhile.
    fn sweep(&mut self) -> Vec<blake3::Hash> {
        self.issued_since_sweep += 1;
        if self.issued_since_sweep * CHECKS_PER_ISSUE < self.credentials.len() {
            return Vec::new();
        }
        self.issued_since_sweep = 0;
        self.ended()
    }

    /// What to delete when a credential is revoked: itself, all that ends with it, and all that
    /// has ended already.
    fn ended_with(&mut self, digest: blake3::Hash) -> Vec<blake3::Hash> {
        let entry = self.credentials.remove(&digest).expect("it has just been found");
        let mut ended = self.ended();
        ended.push(digest);
        self.credentials.insert(digest, entry);
        ended
    }

    fn check_new(&self, new: &Credential) -> Result<(), Failure> {
        let has_a_maker =
            new.maker.as_ref().is_some_and(|maker| self.rights().of_maker(maker).is_some());
        if !has_a_maker {
            return Err(has_ended());
        }
        if !self.rights().may_be_extended(new) {
            return Err(failure!(
                Refused,
                "at most {LONGEST_CHAIN} credentials may each be made from the one before; use an earlier one"
            ));
        }
        let tokens = self.named(&new.name).filter(|other| other.is_token && self.is_live(other));
        if new.is_token && tokens.count() >= limits::USER_TOKENS {
            return Err(failure!(
                Refused,
                "{} has {} tokens and web sessions; end some with `rota credentials --revoke`",
                new.name,
                limits::USER_TOKENS
            ));
        }
        Ok(())
    }

    fn find_live(&self, secret: &Secret) -> Option<&Entry> {
        self.credentials.get(&secret.digest()).filter(|entry| self.is_live(&entry.credential))
    }

    fn visible_to(&self, caller: &Caller) -> impl Iterator<Item = &Credential> {
        self.all().filter(|credential| {
            let is_own = credential.name == caller.user
                && matches!(credential.role, Role::User | Role::Admin);
            (is_own || caller.is_admin()) && self.is_live(credential)
        })
    }

    /// A live credential, with the role that it has now.
    fn view(&self, credential: &Credential) -> CredentialView {
        CredentialView {
            id: id_of(credential),
            name: credential.name.clone(),
            role: self.rights().of_credential(credential).unwrap_or(credential.role),
            created_at: credential.created_at,
            expires_at: credential.expires_at,
            uses_left: credential.uses_left,
            acts_for: credential.acts_for.clone(),
        }
    }

    /// Admits a connection by its credential. If that is new, its ticket is first spent on it.
    fn admit(
        &mut self,
        proof: Proof,
        purpose: Purpose,
        acting_for: Option<Name>,
        reply: Outcome<Admission>,
        ctx: &mut Context<Self>,
    ) {
        let Some(mut ticket) = self.ticket_to_spend(&proof, &purpose).cloned() else {
            return reply.send(self.recognise(&proof.credential, &purpose, acting_for));
        };
        let name = match (&purpose, ticket.role) {
            (Purpose::Agent { node }, Role::Agent)
                if !ticket.name.is_empty() && ticket.name != *node =>
            {
                let name = &ticket.name;
                return reply.send(Err(failure!(
                    Forbidden,
                    "this ticket is for node {name}; use that --name"
                )));
            }
            (Purpose::Agent { node }, Role::Agent) => node.clone(),
            (Purpose::Agent { .. }, _) | (_, Role::Agent) => return reply.send(Err(wrong_kind())),
            _ => ticket.name.clone(),
        };
        let credential = Credential {
            digest: proof.credential.digest(),
            name,
            created_at: self.settings.clock.wall(),
            expires_at: None,
            uses_left: None,
            ..ticket.clone()
        };
        ticket.uses_left = ticket.uses_left.map(|uses| uses - 1);
        self.store(vec![ticket, credential], Vec::new(), ctx, move |access, stored| {
            reply.send(
                stored.and_then(|()| access.recognise(&proof.credential, &purpose, acting_for)),
            );
        });
    }

    fn ticket_to_spend(&self, proof: &Proof, purpose: &Purpose) -> Option<&Credential> {
        let known = self.credentials.get(&proof.credential.digest()).map(|entry| &entry.credential);
        let needs_ticket = match (known, purpose) {
            (None, _) => true,
            // A ticket also lets an agent take another name, as it must if its first was in use.
            (Some(known), Purpose::Agent { node }) => {
                known.role == Role::Agent && known.uses_left.is_none() && known.name != *node
            }
            (Some(_), _) => false,
        };
        let ticket = &self.find_live(&proof.ticket)?.credential;
        (needs_ticket && ticket.uses_left.is_some()).then_some(ticket)
    }

    fn recognise(
        &self,
        secret: &Secret,
        purpose: &Purpose,
        acting_for: Option<Name>,
    ) -> Result<Admission, Failure> {
        let entry = self.find_live(secret).filter(|entry| entry.credential.uses_left.is_none());
        let Some(Entry { credential, revoker }) = entry else {
            return Err(has_ended());
        };
        let caller = match acting_for {
            Some(user) if !matches!(purpose, Purpose::Agent { .. }) => {
                self.rights().of_client(credential, user)?
            }
            _ => self.holder_of(credential, purpose)?,
        };
        Ok(Admission { caller, revoked: revoker.subscribe() })
    }

    fn holder_of(&self, credential: &Credential, purpose: &Purpose) -> Result<Caller, Failure> {
        let user = credential.name.clone();
        let role = match (purpose, credential.role) {
            (Purpose::Agent { node }, Role::Agent) if *node != user => {
                return Err(failure!(
                    Forbidden,
                    "this credential is for node {user}; use that --name, or --join with a new ticket"
                ));
            }
            (Purpose::Agent { .. }, Role::Agent) | (Purpose::Calls, Role::Router) => {
                credential.role
            }
            (Purpose::Agent { .. }, _) | (_, Role::Agent | Role::Router) => {
                return Err(wrong_kind());
            }
            _ => self.rights().of_credential(credential).ok_or_else(has_ended)?,
        };
        Ok(Caller { user, role, basis: Basis::Credential(credential.digest) })
    }

    /// Commits the changes, applies them if that worked, and calls `then`.
    ///
    /// The mailbox waits for the commit, so that a ticket's last use cannot be spent twice.
    fn store(
        &mut self,
        changed: Vec<Credential>,
        removed: Vec<blake3::Hash>,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&Self, Result<(), Failure>) + 'static,
    ) {
        let mut changes = Vec::new();
        for credential in &changed {
            changes.push(put(keys::credential(&credential.digest), credential));
        }
        for digest in &removed {
            changes.push(Change::Delete(keys::credential(digest)));
        }
        ctx.wait(self.storage.commit(changes).into_actor(self).map(move |stored, access, _| {
            if stored.is_ok() {
                for digest in &removed {
                    access.remove(digest);
                }
                for credential in changed {
                    access.enter(credential);
                }
            }
            then(access, stored);
        }));
    }
}

fn has_ended() -> Failure {
    failure!(
        Unauthenticated,
        "this ticket or credential is spent, expired or revoked, or what it was made from is; get a new one"
    )
}

fn wrong_kind() -> Failure {
    failure!(
        Forbidden,
        "a ticket from `rota invite --agent` is for `rota agent --join`, and any other for `rota login`"
    )
}

fn id_of(credential: &Credential) -> String {
    credential.digest.to_hex()[..ID_DIGITS].to_owned()
}
