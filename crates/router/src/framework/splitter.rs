//! Splitting a framework's messages among its sessions at members, and joining their answers.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use rota_federation::names::localise_shape;
use rota_federation::{Split, route};
use rota_model::Name;
use rota_model::ask::{Ask, AskId, Shape};
use rota_model::config::FederationPolicy;
use rota_protocol::Document;
use rota_protocol::session::{FromFramework, ToFramework};
use tokio::sync::mpsc::UnboundedSender;

use crate::members::Members;

/// Knows which member has each of a framework's asks.
pub(super) struct Splitter<'a> {
    members: &'a Members,
    /// By member: the queue of its session, if that is attached.
    outboxes: Vec<Option<UnboundedSender<FromFramework>>>,
    /// By member: how many asks with no preference it has been given.
    handed: Vec<u64>,
    home: Option<usize>,
    member_of_ask: HashMap<AskId, usize>,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(members: &'a Members) -> Self {
        let count = members.all().len();
        let outboxes = vec![None; count];
        Self {
            members,
            outboxes,
            handed: vec![0; count],
            home: None,
            member_of_ask: HashMap::new(),
        }
    }

    /// Enters a member's session, and the grants that it has kept.
    pub(super) fn add_session(
        &mut self,
        member: usize,
        outbox: UnboundedSender<FromFramework>,
        kept: &[AskId],
    ) {
        self.outboxes[member] = Some(outbox);
        self.member_of_ask.extend(kept.iter().map(|&ask| (ask, member)));
    }

    pub(super) fn asks(&self) -> Vec<AskId> {
        self.member_of_ask.keys().copied().collect()
    }

    /// Gives a member's message as the framework must see it.
    pub(super) fn pass_up(&mut self, member: usize, mut message: ToFramework) -> ToFramework {
        match &mut message {
            ToFramework::Granted(grants) => {
                let client = &self.members.all()[member].client;
                for grant in grants {
                    grant.node = client.qualify(&grant.node);
                }
            }
            ToFramework::Revoked(revoked) => {
                for (ask, _) in revoked {
                    self.member_of_ask.remove(ask);
                }
            }
            ToFramework::Rejected(asks, _) => {
                for ask in asks {
                    self.member_of_ask.remove(ask);
                }
            }
            _ => {}
        }
        message
    }

    /// Sends each ask to a member. If no member can take them, it gives back their ids.
    pub(super) fn ask(
        &mut self,
        policy: &FederationPolicy,
        shapes: &Document<Vec<Shape>>,
        places: &[Name],
        asks: Vec<Ask>,
    ) -> Result<(), Vec<AskId>> {
        for (member, asks) in self.split(policy, shapes, places, asks)?.into_iter().enumerate() {
            if asks.is_empty() {
                continue;
            }
            self.member_of_ask.extend(asks.iter().map(|ask| (ask.id, member)));
            let client = &self.members.all()[member].client;
            let shapes = match shapes.read() {
                Ok(shapes) => Document::new(
                    &shapes.iter().map(|shape| localise_shape(&client.name, shape)).collect(),
                ),
                // The member says what is wrong with them.
                Err(_) => shapes.clone(),
            };
            let places = places.iter().map(|place| client.localise(place)).collect();
            self.send(member, FromFramework::Ask { shapes, places, asks });
        }
        Ok(())
    }

    pub(super) fn release(&mut self, asks: Vec<AskId>) {
        let mut by_member = BTreeMap::<usize, Vec<AskId>>::new();
        for ask in asks {
            if let Some(member) = self.member_of_ask.remove(&ask) {
                by_member.entry(member).or_default().push(ask);
            }
        }
        for (member, asks) in by_member {
            self.send(member, FromFramework::Release(asks));
        }
    }

    /// Sends a message to the member that has this ask.
    pub(super) fn send_about(&self, ask: AskId, message: FromFramework) {
        if let Some(&member) = self.member_of_ask.get(&ask) {
            self.send(member, message);
        }
    }

    /// Ends the session at every member.
    pub(super) fn end(&self, succeeded: bool) {
        for member in 0..self.outboxes.len() {
            self.send(member, FromFramework::End { succeeded });
        }
    }

    fn send(&self, member: usize, message: FromFramework) {
        if let Some(outbox) = &self.outboxes[member] {
            // If that session has closed, the relay is about to hang up.
            _ = outbox.send(message);
        }
    }

    /// Each member's asks. One that prefers a place goes where that is, and the rest are dealt out.
    fn split(
        &mut self,
        policy: &FederationPolicy,
        shapes: &Document<Vec<Shape>>,
        place_names: &[Name],
        asks: Vec<Ask>,
    ) -> Result<Vec<Vec<Ask>>, Vec<AskId>> {
        let first_shape = shapes.read().ok().and_then(|shapes| shapes.into_iter().next());
        let mut survey = self.members.survey(first_shape.unwrap_or_default().resources.amount);
        // A member that has been added meanwhile has no session yet.
        self.outboxes.resize(survey.len(), None);
        self.handed.resize(survey.len(), 0);
        for (member, outbox) in survey.iter_mut().zip(&self.outboxes) {
            member.active = outbox.is_some();
            member.timed_out = false;
        }
        let places = self.members.places.borrow();
        let mut rng = Rng::new();
        self.home = self.home.or_else(|| route(policy, &survey, &places, place_names, &mut rng));
        let Some(Ok(split)) = self.home.map(|home| Split::new(policy, &survey, &places, home))
        else {
            return Err(asks.iter().map(|ask| ask.id).collect());
        };

        let mut parts = vec![Vec::new(); survey.len()];
        let mut anywhere = Vec::new();
        for ask in asks {
            let preferred = ask.places.iter().take(ask.preferred as usize);
            let mut names = preferred.filter_map(|&place| place_names.get(place as usize));
            match names.find_map(|place| split.for_node(place, &mut rng)) {
                Some(member) => parts[member].push(ask),
                None => anywhere.push(ask),
            }
        }
        let counts = split.deal(&self.handed, anywhere.len() as u32, &[], &mut rng);
        let mut anywhere = anywhere.into_iter();
        for (member, count) in counts.into_iter().enumerate() {
            parts[member].extend(anywhere.by_ref().take(count as usize));
            self.handed[member] += u64::from(count);
        }
        Ok(parts)
    }
}
