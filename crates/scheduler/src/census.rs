//! What providers need to know: the work that more nodes would let start, and what the present
//! nodes are busy with.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use rota_model::ask::Gang;
use rota_model::node::{NodeSpec, TRUST_LABEL};
use rota_model::{Amount, Moment};

use crate::calendar::Subject;
use crate::keys::{AccountId, ClassKey, DemandKey, NodeKey, SessionKey};
use crate::labels::Labels;
use crate::offers::Offer;
use crate::room::{Need, Room};
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;

/// The most kinds of work in a census. Those that have waited longest are taken.
const KINDS: usize = 256;

/// The waiting work and the nodes, at one moment.
#[derive(Debug, Default)]
pub struct Census {
    pub offers: Vec<Offer>,
    /// The work that some offer could hold and that no limit stops, longest waiting first.
    pub waiting: Vec<Waiting>,
    /// Every node if anything waits, and otherwise those that may leave at any time.
    pub nodes: Vec<NodeLoad>,
    /// How many demands were read to take it.
    pub demands: usize,
}

/// One user's waiting work of one kind.
#[derive(Debug)]
pub struct Waiting {
    /// What each grant needs, in its two forms.
    pub need: Need,
    pub amount: Amount,
    pub labels: Labels,
    pub excluded: Vec<NodeKey>,
    pub gang: Gang,
    /// How long a grant may stay, by its time limit.
    pub stay: Option<Duration>,
    /// How long one is expected to run, if there is anything to go by.
    pub expected: Option<Duration>,
    pub units: u64,
    /// How many more units its limits let run at once.
    pub at_once: u64,
    /// Since when it has waited without a grant.
    pub since: Moment,
}

/// One node, and what runs on it.
#[derive(Debug)]
pub struct NodeLoad {
    pub key: NodeKey,
    pub spec: NodeSpec,
    pub total: Room,
    pub free: Room,
    pub is_open: bool,
    pub ends: Moment,
    pub is_idle: bool,
    /// How many grants it has ever had. It wraps around.
    pub grants_made: u32,
    /// Each grant's size, and how much longer it is expected to run. It is empty if nothing waits.
    pub running: Vec<(Amount, Option<Duration>)>,
}

/// The waiting demands of one class, summed.
struct Kind {
    first: DemandKey,
    units: u64,
    usable: u64,
    since: Moment,
}

/// The running grants of one class, summed.
#[derive(Default)]
struct Ages {
    count: u32,
    sum: Duration,
    latest_start: Option<Moment>,
}

impl Scheduler {
    /// Takes a census of all the waiting work. It reads every demand, and if any waits every grant.
    pub fn census(&self, now: Moment) -> Census {
        let mut kinds = self.waiting_kinds(self.demands.keys());
        let offers = self.offers.clone();
        let demands = self.demands.len();
        if kinds.is_empty() {
            let fickle = self.nodes.keys().filter(|&node| self.nodes.lifespan(node).may_end_early);
            let nodes = fickle.map(|node| self.load_of(node)).collect();
            return Census { offers, waiting: Vec::new(), nodes, demands };
        }
        let mut nodes: Vec<_> = self.nodes.keys().map(|node| self.load_of(node)).collect();
        let ages = self.enter_running(now, &mut nodes);
        for (class, kind) in &mut kinds {
            let latest_start = ages.get(class).and_then(|ages| ages.latest_start);
            kind.since = kind.since.max(latest_start.unwrap_or(kind.since));
        }
        Census { offers, waiting: self.within_limits(kinds, &ages), nodes, demands }
    }

    /// The same for one session's work, with no nodes.
    pub fn census_of(&self, session: SessionKey) -> Census {
        let demands = self.sessions.get(session).into_iter().flat_map(|session| &session.demands);
        let waiting = self.within_limits(self.waiting_kinds(demands.copied()), &HashMap::default());
        Census { offers: self.offers.clone(), waiting, ..Census::default() }
    }

    fn waiting_kinds(&self, demands: impl Iterator<Item = DemandKey>) -> Vec<(ClassKey, Kind)> {
        let mut kinds: BTreeMap<ClassKey, Kind> = BTreeMap::new();
        let mut jobs_left: HashMap<AccountId, u32> = HashMap::default();
        for key in demands {
            let demand = &self.demands[key];
            let usable = self.usable(demand);
            let is_known = kinds.contains_key(&demand.class_key);
            if usable == 0 || !(is_known || self.fits_an_offer(demand)) {
                continue;
            }
            let session = self.session(demand);
            if session.running == 0 {
                let allowed = || self.pools.jobs_allowed(demand.account);
                let left = jobs_left.entry(demand.account).or_insert_with(allowed);
                let Some(fewer) = left.checked_sub(1) else { continue };
                *left = fewer;
            }
            let first = Kind { first: key, units: 0, usable: 0, since: session.waiting_since };
            let kind = kinds.entry(demand.class_key).or_insert(first);
            kind.units = kind.units.saturating_add(demand.pending);
            kind.usable = kind.usable.saturating_add(usable);
            kind.since = kind.since.min(session.waiting_since);
        }
        kinds.into_iter().collect()
    }

    /// Whether a new node of some provider could run one of the demand's grants. The trust label is
    /// left out, since the configuration does not say whose work those nodes take.
    fn fits_an_offer(&self, demand: &Demand) -> bool {
        let mut labels = self.shape(demand).asked.require.clone();
        labels.remove(TRUST_LABEL);
        let stay = demand.class.longest_stay();
        self.offers.iter().any(|offer| offer.copies(self.need(demand), &labels, stay) > 0)
    }

    fn load_of(&self, node: NodeKey) -> NodeLoad {
        let total = self.nodes.total(node);
        let free = self.nodes.free(node);
        NodeLoad {
            key: node,
            spec: self.nodes.spec(node).clone(),
            total: total.clone(),
            free: free.clone(),
            is_open: self.nodes.is_open(node),
            ends: self.nodes.lifespan(node).ends,
            is_idle: free.is_same_as(total),
            grants_made: self.nodes.grants_made(node),
            running: Vec::new(),
        }
    }

    /// Lists each grant under its node, and sums their ages by class.
    fn enter_running(&self, now: Moment, nodes: &mut [NodeLoad]) -> HashMap<ClassKey, Ages> {
        let mut ages: HashMap<ClassKey, Ages> = HashMap::default();
        let mut predictions: HashMap<ClassKey, Option<Duration>> = HashMap::default();
        for entry in self.ledger.entries.values() {
            let demand = &self.demands[entry.demand];
            let age = now.since(entry.since);
            let of_class = ages.entry(demand.class_key).or_default();
            of_class.count += 1;
            of_class.sum += age;
            of_class.latest_start = of_class.latest_start.max(Some(entry.since));

            let predicted =
                *predictions.entry(demand.class_key).or_insert_with(|| self.predicted_run(demand));
            // One that has outrun its prediction is taken to be halfway.
            let by_prediction = predicted.map(|run| if age < run { run - age } else { age });
            let by_limit = demand.class.time_limit.map(|limit| limit.saturating_sub(age));
            let remaining = by_prediction.into_iter().chain(by_limit).min();
            if let Ok(position) = nodes.binary_search_by_key(&entry.node, |node| node.key) {
                nodes[position].running.push((self.shape(demand).load.amount(), remaining));
            }
        }
        ages
    }

    fn predicted_run(&self, demand: &Demand) -> Option<Duration> {
        self.pools.accounts[demand.account].runs.predict(self.task_kind(demand))
    }

    /// Shares out what the ceilings leave, to those first who have waited longest.
    fn within_limits(
        &self,
        mut kinds: Vec<(ClassKey, Kind)>,
        ages: &HashMap<ClassKey, Ages>,
    ) -> Vec<Waiting> {
        kinds.sort_by_key(|(_, kind)| kind.since);
        let mut left_under: HashMap<Subject, Amount> = HashMap::default();
        let mut waiting = Vec::new();
        for (class, kind) in kinds {
            let demand = &self.demands[kind.first];
            let unit = self.unit_load(demand).amount();
            let ceilings = self.ceilings_over(demand.account);
            let mut at_once = kind.usable;
            for ceiling in &ceilings {
                let unused = || ceiling.limit - self.used_under(&ceiling.subject);
                let left = left_under.entry(ceiling.subject.clone()).or_insert_with(unused);
                at_once = at_once.min(unit.copies_in(*left));
            }
            if at_once == 0 {
                continue;
            }
            for ceiling in ceilings {
                *left_under.entry(ceiling.subject).or_default() -= unit.times(at_once);
            }
            waiting.push(self.describe_kind(&kind, at_once, ages.get(&class)));
            if waiting.len() == KINDS {
                break;
            }
        }
        waiting
    }

    fn describe_kind(&self, kind: &Kind, at_once: u64, ages: Option<&Ages>) -> Waiting {
        let demand = &self.demands[kind.first];
        let shape = self.shape(demand);
        // Tasks that are still running show a prediction to be too short before any of them ends.
        let mean_age = ages.map_or(Duration::ZERO, |ages| ages.sum / ages.count);
        let predicted = self.predicted_run(demand).map(|run| run.max(mean_age));
        // People ask for far more time than they use.
        let by_limit = demand.class.time_limit.map(|limit| (limit / 2).max(mean_age));
        let is_excluded = |&node: &NodeKey| self.nodes.is_among(node, &demand.class.exclude);
        Waiting {
            need: shape.fit.need.clone(),
            amount: shape.load.amount(),
            labels: shape.asked.require.clone(),
            excluded: match *demand.class.exclude {
                [] => Vec::new(),
                _ => self.nodes.keys().filter(is_excluded).collect(),
            },
            gang: demand.gang(),
            stay: demand.class.longest_stay(),
            expected: predicted.or(by_limit),
            units: kind.units,
            at_once,
            since: kind.since,
        }
    }
}
