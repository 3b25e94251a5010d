//! What each census leads to: starts that are made or taken back, and nodes that are given back.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rota_model::node::TRUST_LABEL;
use rota_model::units::Span;
use rota_model::{Moment, Name};
use rota_protocol::agent::Runs;
use rota_scheduler::{Census, NodeLoad, Offer};

use super::forecast::{Forecast, Supply, forecast};
use super::messages::Effect;
use super::operations::EXIT_TIME;
use super::state::{Activity, Joined, NextCensus, Phase, Provider, Provisioner};
use crate::machine::World;
use crate::trust;

/// A node is started for work that lasts this many times as long as its start. A node stands partly
/// idle while its last tasks end, so a smaller number finishes work sooner, and wastes more.
const WORTH_STARTING: f64 = 10.0;
/// It stays in the queue for much less work than that, so that no start is made and taken back in turn.
const WORTH_KEEPING: f64 = 0.5;
/// A start is taken back once it has had no work for this long, or for `idle_exit` if that is less.
const UNNEEDED_TIME: Duration = Duration::from_secs(10);
/// A census of a large cluster is costly, so the next is later by this for each node and task in it.
const PAUSE_PER_ITEM: Duration = Duration::from_micros(50);
/// The latest start counts for this part of the expected start time.
const WEIGHT_OF_LATEST: f64 = 0.25;

impl Provisioner {
    pub(super) fn decide(&mut self, world: &World, mut census: Census, effects: &mut Vec<Effect>) {
        let items: usize = census.nodes.iter().map(|node| 1 + node.running.len()).sum();
        let pause = self.census_period + PAUSE_PER_ITEM * (items + census.demands) as u32;
        self.census = NextCensus::At(world.now + pause);
        // Until every node has reported, one that looks idle may be busy.
        if world.mode.recovering {
            return;
        }
        self.label_offers(&mut census.offers);
        let nodes: HashMap<&Name, &NodeLoad> =
            census.nodes.iter().map(|node| (&node.spec.name, node)).collect();
        for provider in self.providers.values_mut() {
            let offer = census.offers.iter().find(|offer| offer.provider == provider.name);
            provider.observe(world, &nodes, offer, effects);
        }

        let offers: Vec<&Offer> = census.offers.iter().filter(|offer| self.takes(offer)).collect();
        let supplies: Vec<Supply<'_>> =
            offers.iter().map(|offer| self.supply(world, offer)).collect();
        let for_starting = forecast(world.now, &census, &supplies, WORTH_STARTING);
        let for_keeping = forecast(world.now, &census, &supplies, WORTH_KEEPING);
        let awaited: HashSet<&Name> = for_starting.awaited.iter().collect();
        for provider in self.providers.values_mut() {
            let position = offers.iter().position(|offer| offer.provider == provider.name);
            let need = position.map(|position| Need::at(position, &for_starting, &for_keeping));
            let need = need.unwrap_or_default();
            provider.wanted = need.starts;
            provider.withdraw_unneeded(world, &need.queued);
            provider.dismiss_idle(world, &awaited, need.is_short, effects);
        }
    }

    /// Marks each offer with whose jobs its nodes will take.
    pub(super) fn label_offers(&self, offers: &mut [Offer]) {
        for offer in offers {
            let provider = self.providers.get(&offer.provider);
            let runs = provider.map_or(Runs::Admins, |provider| provider.runs(self.own_runs));
            trust::label_node(&mut offer.spec, runs);
        }
    }

    /// A census may be from before a change of the configuration.
    pub(super) fn takes(&self, offer: &Offer) -> bool {
        self.providers.get(&offer.provider).is_some_and(|provider| provider.is_configured)
    }

    fn supply<'a>(&self, world: &World, offer: &'a Offer) -> Supply<'a> {
        let provider = &self.providers[&offer.provider];
        let queued = provider.queued();
        let mut places = provider.places_left();
        if world.mode.safe || provider.rests_until(world.now).is_some() || provider.has_suspect() {
            places = 0;
        } else if provider.health.is_probing {
            places = places.min(u32::from(queued.is_empty()));
        }
        let queued = queued.iter().map(|start| world.wall.since(start.record.asked_at)).collect();
        Supply { offer, start_time: provider.start_time(), queued, places }
    }
}

/// One provider's part of the forecasts.
#[derive(Default)]
struct Need {
    starts: u32,
    /// Whether each queued start has work, oldest first.
    queued: Vec<bool>,
    is_short: bool,
}

impl Need {
    fn at(position: usize, for_starting: &Forecast, for_keeping: &Forecast) -> Self {
        let by_either = for_starting.queued_have_work[position].iter();
        let by_either = by_either.zip(&for_keeping.queued_have_work[position]);
        Self {
            starts: for_starting.starts[position],
            queued: by_either.map(|(one, other)| *one || *other).collect(),
            is_short: for_starting.is_short[position],
        }
    }
}

impl Provider {
    /// Brings each start up to date with whether the cluster has its node, and how busy that is.
    fn observe(
        &mut self,
        world: &World,
        nodes: &HashMap<&Name, &NodeLoad>,
        offer: Option<&Offer>,
        effects: &mut Vec<Effect>,
    ) {
        for name in self.starts.keys().cloned().collect::<Vec<_>>() {
            match nodes.get(&name) {
                Some(node) => self.observe_present(world, node, offer, effects),
                None => self.observe_absent(world, name, effects),
            }
        }
    }

    fn observe_present(
        &mut self,
        world: &World,
        node: &NodeLoad,
        offer: Option<&Offer>,
        effects: &mut Vec<Effect>,
    ) {
        let name = &node.spec.name;
        if self.starts[name].is_queued() {
            self.note_join(world, node, offer, effects);
        }
        let start = self.starts.get_mut(name).expect("it was just listed");
        let Phase::Joined(joined) = &mut start.phase else {
            // It joined as its start was taken back, or has outlived its outer job.
            return effects.push(Effect::Dismiss(name.clone(), "its provider has ended it"));
        };
        let has_worked = !node.is_idle || joined.grants_made != node.grants_made;
        joined.grants_made = node.grants_made;
        if has_worked {
            joined.idle_since = node.is_idle.then_some(world.now);
            if joined.shortfall.take().is_some() {
                self.recover();
            }
        } else {
            joined.idle_since.get_or_insert(world.now);
        }
    }

    fn note_join(
        &mut self,
        world: &World,
        node: &NodeLoad,
        offer: Option<&Offer>,
        effects: &mut Vec<Effect>,
    ) {
        let start = self.starts.get_mut(&node.spec.name).expect("it was just listed");
        let is_new = !start.record.has_joined;
        let shortfall =
            offer.filter(|_| is_new).and_then(|offer| shortfall(world.now, node, offer));
        let is_sound = is_new && shortfall.is_none();
        start.phase = Phase::Joined(Joined { idle_since: None, grants_made: 0, shortfall });
        start.reason = None;
        if is_new {
            start.record.has_joined = true;
            start.store(effects);
            let took = world.wall.since(start.record.asked_at);
            let earlier = self.timed_start.unwrap_or(took).mul_f64(1.0 - WEIGHT_OF_LATEST);
            self.timed_start = Some(earlier + took.mul_f64(WEIGHT_OF_LATEST));
        }
        if is_sound {
            self.recover();
        }
    }

    fn observe_absent(&mut self, world: &World, name: Name, effects: &mut Vec<Effect>) {
        let start = self.starts.get_mut(&name).expect("it was just listed");
        let waited = world.wall.since(start.record.asked_at);
        match start.phase {
            // A start may be answered after its node has come and gone.
            Phase::Stopped if self.activity != Activity::Starting(name.clone()) => {
                self.starts.remove(&name);
                effects.push(Effect::Forget(name));
            }
            Phase::Joined(_) | Phase::Queued { .. } | Phase::InDoubt { .. }
                if start.record.has_joined =>
            {
                start.end_at(world.now + EXIT_TIME);
            }
            Phase::Queued { .. } => {
                if let Some(timeout) = self.config.start_timeout().filter(|limit| waited > limit.0)
                {
                    start.end_at(world.now);
                    self.health.is_probing = true;
                    let error = format!("node {name} did not join within start_timeout, {timeout}");
                    self.fail(world, error, effects);
                }
            }
            _ => {}
        }
    }

    /// `have_work` is in the order of [`Self::queued`].
    fn withdraw_unneeded(&mut self, world: &World, have_work: &[bool]) {
        // A provider that is gone takes back what it can at once. Its tickets end with the others.
        let mut patience = Duration::ZERO;
        if self.is_configured {
            if !self.config.can_withdraw() {
                return;
            }
            patience = UNNEEDED_TIME.min(self.config.idle_exit.0);
        }
        let queued: Vec<Name> =
            self.queued().iter().map(|start| start.record.node.clone()).collect();
        for (position, name) in queued.iter().enumerate() {
            let start = self.starts.get_mut(name).expect("it was just listed");
            let Phase::Queued { unneeded_since } = &mut start.phase else { continue };
            if have_work.get(position) == Some(&true) {
                *unneeded_since = None;
            } else if world.now.since(*unneeded_since.get_or_insert(world.now)) >= patience {
                start.end_at(world.now);
            }
        }
    }

    /// An idle node goes after `idle_exit`. It goes sooner if work waits that it cannot run, as
    /// near its end, and a new node in its place could.
    fn dismiss_idle(
        &mut self,
        world: &World,
        awaited: &HashSet<&Name>,
        is_short: bool,
        effects: &mut Vec<Effect>,
    ) {
        let mut patience = self.config.idle_exit.0;
        if !self.is_configured {
            patience = Duration::ZERO;
        } else if is_short && self.places_left() == 0 {
            patience = patience.min(self.start_time().max(UNNEEDED_TIME));
        }
        let mut useless = None;
        for (name, start) in &mut self.starts {
            let Phase::Joined(joined) = &mut start.phase else { continue };
            let Some(idle_since) = joined.idle_since else { continue };
            let patience =
                if joined.shortfall.is_some() { patience.min(UNNEEDED_TIME) } else { patience };
            if awaited.contains(name) {
                joined.shortfall = None;
            } else if world.now.since(idle_since) >= patience {
                effects.push(Effect::Dismiss(name.clone(), "it was idle"));
                useless = joined.shortfall.take().or(useless);
            }
        }
        // Without a rest, such nodes would be started again and again for the same work.
        if let Some(error) = useless {
            self.health.is_probing = true;
            self.fail(world, error, effects);
        }
    }
}

/// How a node that has just joined offers less than its provider is configured to.
fn shortfall(now: Moment, node: &NodeLoad, offer: &Offer) -> Option<String> {
    let name = &node.spec.name;
    let promised = &offer.spec;
    let mut differing =
        promised.labels.iter().filter(|&(key, value)| node.spec.labels.get(key) != Some(value));
    let fault = if !node.total.covers(&offer.total) {
        format!("it has {}, and not {}", node.spec.resources, promised.resources)
    } else if let Some((key, value)) = differing.next() {
        match key.as_str() {
            TRUST_LABEL => {
                "its agent is not root, and takes only admins' jobs; see trust_all_users".to_owned()
            }
            _ => format!("it lacks the label {key}={value}"),
        }
    } else if node.ends < offer.longest_task.map_or(Moment::NEVER, |longest| now + longest) {
        format!(
            "it had {} left; set time_limit to what nodes get",
            Span::secs(node.ends.since(now).as_secs())
        )
    } else {
        return None;
    };
    Some(format!("node {name} ran nothing: {fault}"))
}
