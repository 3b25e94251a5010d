//! All that the provisioner holds.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::config::ProviderConfig;
use rota_model::{Moment, Name, Timestamp};
use rota_protocol::agent::Runs;

use super::messages::Effect;
use super::record::StartRecord;
use crate::machine::World;
use crate::reply::Reply;

/// After a failure a provider rests for the first of these. Each further failure in a row doubles
/// that, up to the second.
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(10 * 60);
/// How soon the outer system is listed after something has changed there.
pub(super) const FIRST_LIST_PAUSE: Duration = Duration::from_secs(1);
/// How long the outer system is watched for a job that a request of unknown outcome may still make.
const WATCH_TIME: Duration = Duration::from_secs(2 * 60);

/// The state machine of all the providers. See [`crate::Machine`] for how to drive it.
pub struct Provisioner {
    pub(super) providers: BTreeMap<Name, Provider>,
    /// Whose jobs the manager's own agent takes.
    pub(super) own_runs: Runs,
    /// The records that it starts from.
    pub(super) restored: Vec<StartRecord>,
    /// Counts the starts of this epoch, for their names.
    pub(super) starts_made: u64,
    /// The least time from one census to the next.
    pub(super) census_period: Duration,
    pub(super) census: NextCensus,
    /// Set once the manager is shutting down, with whoever waits for the last node to go.
    pub(super) closing: Option<Vec<Reply<()>>>,
}

/// When the next census is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NextCensus {
    At(Moment),
    UnderWay,
}

/// One provider, and its starts.
pub(super) struct Provider {
    pub(super) name: Name,
    pub(super) config: ProviderConfig,
    /// One that is no longer in the configuration starts nothing, and goes with its last node.
    pub(super) is_configured: bool,
    pub(super) starts: BTreeMap<Name, Start>,
    /// How many more starts the last decision called for.
    pub(super) wanted: u32,
    pub(super) activity: Activity,
    /// A fading mean of how long its starts have taken.
    pub(super) timed_start: Option<Duration>,
    pub(super) health: Health,
    pub(super) next_list: Moment,
    pub(super) list_pause: Duration,
    /// It is listed until then even if it has no starts.
    pub(super) watched_until: Moment,
}

/// What a provider is in the middle of. It does one thing at a time, so that a listing never
/// crosses a start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    Storing(Name),
    Starting(Name),
    Listing,
    Stopping(Name),
}

/// A provider's failures.
#[derive(Default)]
pub(super) struct Health {
    pub(super) failures_in_a_row: u32,
    /// Its nodes have been failing, so it has one start at a time until a node proves sound.
    pub(super) is_probing: bool,
    pub(super) rests_until: Option<Moment>,
    pub(super) last_error: Option<(String, Timestamp)>,
}

/// One node that has been asked for.
pub(super) struct Start {
    pub(super) record: StartRecord,
    pub(super) phase: Phase,
    /// What the outer system says that it waits for.
    pub(super) reason: Option<String>,
}

/// How far a start has come.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Phase {
    /// It is being stored, or handed to the outer system.
    Submitting,
    /// An earlier manager stopped while it was submitting. If the outer system has not shown the
    /// job by then, it never got it.
    InDoubt {
        until: Moment,
    },
    Queued {
        unneeded_since: Option<Moment>,
    },
    Joined(Joined),
    /// Its outer job is to be ended.
    Ending {
        stop_at: Moment,
        tries: u32,
    },
    /// That has been done. It is forgotten once the cluster has no such node.
    Stopped,
}

/// What the censuses have shown of a node that has joined.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Joined {
    /// Since when it has had no grant.
    pub(super) idle_since: Option<Moment>,
    pub(super) grants_made: u32,
    /// How it offers less than its provider promises, if it does.
    pub(super) shortfall: Option<String>,
}

impl Provisioner {
    pub fn new(restored: Vec<StartRecord>, own_runs: Runs, census_period: Duration) -> Self {
        Self {
            providers: BTreeMap::new(),
            own_runs,
            restored,
            starts_made: 0,
            census_period,
            census: NextCensus::At(Moment(i64::MIN)),
            closing: None,
        }
    }

    /// Whether any node has been asked for, or is about to be, and has not been given back.
    pub fn has_starts(&self) -> bool {
        let is_active = |provider: &Provider| !provider.starts.is_empty() || provider.wanted > 0;
        self.providers.values().any(is_active)
    }
}

impl Provider {
    /// It is watched at first, for what an earlier manager may have left.
    pub(super) fn new(name: Name, config: ProviderConfig, now: Moment) -> Self {
        Self {
            name,
            config,
            is_configured: false,
            starts: BTreeMap::new(),
            wanted: 0,
            activity: Activity::Idle,
            timed_start: None,
            health: Health::default(),
            next_list: now,
            list_pause: FIRST_LIST_PAUSE,
            watched_until: now + WATCH_TIME,
        }
    }

    pub(super) fn start_time(&self) -> Duration {
        self.timed_start.unwrap_or(self.config.start_time.0)
    }

    /// Whose jobs its nodes take.
    pub(super) fn runs(&self, own_runs: Runs) -> Runs {
        if self.config.trust_all_users { Runs::Everyone } else { own_runs }
    }

    /// The starts whose nodes are still to come, oldest first.
    pub(super) fn queued(&self) -> Vec<&Start> {
        let mut queued: Vec<_> = self.starts.values().filter(|start| start.is_queued()).collect();
        queued.sort_by_key(|start| start.record.asked_at);
        queued
    }

    /// How many more starts `max_nodes` allows.
    pub(super) fn places_left(&self) -> u32 {
        let taken = self.starts.values().filter(|start| start.phase != Phase::Stopped).count();
        if self.is_configured { self.config.max_nodes.saturating_sub(taken as u32) } else { 0 }
    }

    /// Whether one of its nodes offers less than it should, and has not run anything yet.
    pub(super) fn has_suspect(&self) -> bool {
        self.starts.values().any(|start| match &start.phase {
            Phase::Joined(joined) => joined.shortfall.is_some(),
            _ => false,
        })
    }

    pub(super) fn rests_until(&self, now: Moment) -> Option<Moment> {
        self.health.rests_until.filter(|&until| now < until)
    }

    pub(super) fn watch(&mut self, now: Moment) {
        self.watched_until = now + WATCH_TIME;
    }

    /// Notes a failure to start a node, and rests. Failures during a rest are one with the first.
    pub(super) fn fail(&mut self, world: &World, error: String, effects: &mut Vec<Effect>) {
        self.wanted = 0;
        if self.rests_until(world.now).is_none() {
            let doubling = 2_u32.saturating_pow(self.health.failures_in_a_row);
            let rest = FIRST_REST.saturating_mul(doubling).min(LONGEST_REST);
            self.health.failures_in_a_row += 1;
            self.health.rests_until = Some(world.now + rest);
        }
        self.note_error(world, error, effects);
    }

    pub(super) fn note_error(&mut self, world: &World, error: String, effects: &mut Vec<Effect>) {
        if self.health.last_error.as_ref().is_none_or(|(last, _)| *last != error) {
            effects.push(Effect::Warn { provider: self.name.clone(), message: error.clone() });
        }
        self.health.last_error = Some((error, world.wall));
    }

    /// Forgets its failures, but for the last error.
    pub(super) fn recover(&mut self) {
        self.health = Health { last_error: self.health.last_error.take(), ..Health::default() };
    }
}

impl Start {
    pub(super) fn is_queued(&self) -> bool {
        matches!(self.phase, Phase::Submitting | Phase::InDoubt { .. } | Phase::Queued { .. })
    }

    pub(super) fn end_at(&mut self, stop_at: Moment) {
        self.phase = Phase::Ending { stop_at, tries: 0 };
        self.reason = None;
    }

    pub(super) fn store(&self, effects: &mut Vec<Effect>) {
        effects.push(Effect::Store(Box::new(self.record.clone())));
    }
}
