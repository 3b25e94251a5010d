//! What a credential is worth now. That is worked out at each use, from what it was made from.

use std::collections::HashMap;

use rota_model::Name;
use rota_protocol::handshake::{Basis, Caller, Role};
use rota_protocol::{Failure, failure};
use tokio::sync::watch;

use crate::messages::{Credential, Maker};
use crate::settings::Settings;

/// The most credentials that may each have been made from the one before.
pub(super) const LONGEST_CHAIN: u32 = 32;

/// A ticket or a credential, with its connections.
pub(super) struct Entry {
    pub(super) credential: Credential,
    /// Dropping it ends the connections that were admitted with the credential.
    pub(super) revoker: watch::Sender<()>,
}

/// The credentials that exist, and the settings in force.
#[derive(Clone, Copy)]
pub(super) struct Rights<'a> {
    settings: &'a Settings,
    entries: &'a HashMap<blake3::Hash, Entry>,
    /// How many more makers may be followed.
    links_left: u32,
}

impl<'a> Rights<'a> {
    pub(super) fn new(settings: &'a Settings, entries: &'a HashMap<blake3::Hash, Entry>) -> Self {
        Self { settings, entries, links_left: LONGEST_CHAIN }
    }

    /// The role that a credential gives, or `None` if it has ended.
    pub(super) fn of_credential(self, credential: &Credential) -> Option<Role> {
        let now = self.settings.clock.wall();
        let has_expired = credential.expires_at.is_some_and(|expiry| expiry <= now);
        if has_expired || credential.uses_left == Some(0) {
            return None;
        }
        let mut role = credential.role;
        // The first release did not record makers.
        if let Some(maker) = &credential.maker {
            let makers_role = self.of_maker(maker);
            let is_an_invitation = !credential.is_token && credential.uses_left.is_some();
            let has_ended_with_its_maker = match makers_role {
                None => credential.is_token || is_an_invitation,
                Some(makers_role) => is_an_invitation && makers_role != Role::Admin,
            };
            if has_ended_with_its_maker {
                return None;
            }
            if role == Role::Admin && makers_role != Some(Role::Admin) {
                role = Role::User;
            }
        }
        if role == Role::User && self.settings.config().admins.contains(&credential.name) {
            role = Role::Admin;
        }
        Some(role)
    }

    /// Whether a new credential would leave its chain short enough to be followed to its start.
    pub(super) fn may_be_extended(self, new: &Credential) -> bool {
        let made_from = |credential: &&Credential| match credential.maker.as_ref()?.basis {
            Basis::Credential(digest) => Some(&self.entries.get(&digest)?.credential),
            Basis::Vouched | Basis::Account | Basis::Task { .. } => None,
        };
        std::iter::successors(Some(new), made_from).nth(LONGEST_CHAIN as usize).is_none()
    }

    /// The role that someone has who once called on this basis, or `None` if that has ended.
    pub(super) fn of_maker(self, maker: &Maker) -> Option<Role> {
        let digest = match maker.basis {
            Basis::Vouched => return Some(maker.role),
            Basis::Account => return Some(self.settings.caller(maker.user.clone()).role),
            Basis::Credential(digest) => digest,
            Basis::Task { .. } => return None,
        };
        let credential = &self.entries.get(&digest)?.credential;
        let further = Self { links_left: self.links_left.checked_sub(1)?, ..self };
        match further.of_credential(credential)? {
            role if credential.name == maker.user => Some(role),
            Role::Router => Some(self.of_client(credential, maker.user.clone()).ok()?.role),
            // The secret has been used again, by someone else.
            _ => None,
        }
    }

    /// The user whom a router speaks for, if it may.
    pub(super) fn of_client(self, router: &Credential, user: Name) -> Result<Caller, Failure> {
        let caller = self.settings.caller(user);
        if caller.user == "root" {
            return Err(failure!(
                Forbidden,
                "a router never acts for root; log in to it as another user"
            ));
        }
        let covers = |name: &Name| *name == caller.user || (name == "*" && !caller.is_admin());
        if !router.acts_for.iter().any(covers) {
            return Err(failure!(
                Forbidden,
                "the router may not act for {}; name them in `rota invite --router-for`",
                caller.user
            ));
        }
        Ok(Caller { basis: Basis::Credential(router.digest), ..caller })
    }
}
