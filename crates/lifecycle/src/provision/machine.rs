//! Where each of the provisioner's inputs goes.

use std::time::Duration;

use rota_model::{Moment, Name};

use super::messages::{Effect, Input};
use super::state::{Activity, NextCensus, Phase, Provider, Provisioner, Start};
use crate::machine::{Machine, World};

/// How long a request that a killed manager was making may take to show in the outer system.
const DOUBT_TIME: Duration = Duration::from_secs(15);

impl Machine for Provisioner {
    type Input = Input;
    type Effect = Effect;

    fn start(&mut self, world: &World, effects: &mut Vec<Effect>) {
        for record in std::mem::take(&mut self.restored) {
            let new = || Provider::new(record.provider.clone(), record.config.clone(), world.now);
            let provider = self.providers.entry(record.provider.clone()).or_insert_with(new);
            let phase = if record.is_submitted {
                Phase::Queued { unneeded_since: None }
            } else {
                Phase::InDoubt { until: world.now + DOUBT_TIME }
            };
            provider.starts.insert(record.node.clone(), Start { record, phase, reason: None });
        }
        self.configure(world);
        self.advance(world, effects);
    }

    fn handle(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Census(census) => self.decide(world, *census, effects),
            Input::Stored(node) => {
                let own_runs = self.own_runs;
                if let Some(provider) = self.provider_of(&node) {
                    provider.stored(node, own_runs, effects);
                }
            }
            Input::Started(name, outcome) => self.busy(&name).started(world, outcome, effects),
            Input::Listed(name, outcome) => self.busy(&name).listed(world, outcome, effects),
            Input::Stopped(name, outcome) => self.busy(&name).stopped(world, outcome, effects),
            Input::Left(node) => {
                if let Some(provider) = self.provider_of(&node) {
                    provider.left(world, &node);
                }
            }
            Input::Reconfigured => self.configure(world),
            Input::Close(reply) => {
                self.closing.get_or_insert_default().push(reply);
                self.configure(world);
            }
        }
        self.advance(world, effects);
    }

    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.advance(world, effects);
    }

    fn next_deadline(&self) -> Option<Moment> {
        let census = match self.census {
            NextCensus::At(moment) if !self.providers.is_empty() => Some(moment),
            NextCensus::At(_) | NextCensus::UnderWay => None,
        };
        self.providers.values().filter_map(Provider::next_deadline).chain(census).min()
    }

    fn check_invariants(&self) {
        for provider in self.providers.values() {
            let submitting =
                provider.starts.iter().find(|(_, start)| start.phase == Phase::Submitting);
            match &provider.activity {
                Activity::Storing(node) | Activity::Starting(node) | Activity::Stopping(node) => {
                    assert!(provider.starts.contains_key(node), "{node} is not a start");
                    assert!(submitting.is_none_or(|(submitting, _)| submitting == node));
                }
                Activity::Idle | Activity::Listing => assert!(submitting.is_none()),
            }
        }
    }
}

impl Provisioner {
    /// A provider whose settings have changed may have been mended, so it is tried again at once.
    fn configure(&mut self, world: &World) {
        for provider in self.providers.values_mut() {
            provider.is_configured = false;
            provider.wanted = 0;
        }
        if self.closing.is_some() {
            return;
        }
        for (name, config) in &world.config.providers {
            let new = || Provider::new(name.clone(), config.clone(), world.now);
            let provider = self.providers.entry(name.clone()).or_insert_with(new);
            provider.is_configured = true;
            provider.config = config.clone();
            provider.recover();
        }
    }

    /// Begins whatever is due.
    fn advance(&mut self, world: &World, effects: &mut Vec<Effect>) {
        for provider in self.providers.values_mut() {
            provider.begin_next_activity(world, &mut self.starts_made, effects);
        }
        self.providers.retain(|_, provider| {
            provider.is_configured
                || !provider.starts.is_empty()
                || provider.activity != Activity::Idle
        });
        if self.providers.is_empty() {
            for reply in self.closing.iter_mut().flat_map(std::mem::take) {
                effects.push(Effect::Answer(reply.with(())));
            }
        } else if matches!(self.census, NextCensus::At(moment) if moment <= world.now) {
            self.census = NextCensus::UnderWay;
            effects.push(Effect::TakeCensus);
        }
    }

    fn provider_of(&mut self, node: &Name) -> Option<&mut Provider> {
        self.providers.values_mut().find(|provider| provider.starts.contains_key(node))
    }

    fn busy(&mut self, name: &Name) -> &mut Provider {
        self.providers.get_mut(name).expect("a provider stays while it is busy")
    }
}
