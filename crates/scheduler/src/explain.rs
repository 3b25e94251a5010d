//! Why a session waits: the limit that stops it, or what the last pass recorded.

use std::time::Duration;

use rota_model::node::TRUST_LABEL;
use rota_model::units::{Mib, Milli, Span};
use rota_model::view::{Explanation, Reason};
use rota_model::{Amount, JobId, Moment, Resources};

use crate::gangs::{gang_fits, ranks_on_node};
use crate::keys::{DemandKey, NodeKey, SessionKey};
use crate::labels::{Labels, has_labels};
use crate::load::{Load, Scale};
use crate::order::sortable;
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;
use crate::state::obstacle::{Gap, Obstacle};
use crate::state::pools::{CeilingOwner, PassedCeiling};

/// No time limit is worth suggesting for a shorter gap.
const SHORTEST_USEFUL_GAP: Duration = Duration::from_secs(1);

/// Why a demand waits.
#[derive(Clone, Copy)]
enum Cause {
    /// Its reservation has not begun.
    Early,
    MaxRunning,
    /// Preemption is making room for it.
    AwaitsVictims,
    NoNodeFits,
    /// The nodes that could hold it leave before its time limit would run out.
    NodesEndTooSoon,
    /// Under `fcfs`, this earlier job does not fit.
    Behind(JobId),
    /// No pass has come to it yet.
    NotTried,
    Stopped(Obstacle),
}

/// A cause in words, and what the user can do about it, if anything would help.
struct Words {
    message: String,
    advice: Option<String>,
}

impl Words {
    fn plain(message: impl Into<String>) -> Self {
        Self { message: message.into(), advice: None }
    }

    fn advising(message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { message: message.into(), advice: Some(advice.into()) }
    }
}

impl Cause {
    fn reason(self) -> Reason {
        match self {
            Self::Early | Self::Stopped(Obstacle::Reservation) => Reason::Reservation,
            Self::MaxRunning => Reason::MaxRunning,
            Self::AwaitsVictims | Self::Stopped(Obstacle::NoRoom) => Reason::Resources,
            Self::NoNodeFits | Self::NodesEndTooSoon => Reason::NoNodeFits,
            Self::Behind(_) | Self::NotTried | Self::Stopped(Obstacle::Held { .. }) => {
                Reason::Priority
            }
            Self::Stopped(Obstacle::PoolLimit) => Reason::PoolLimit,
            Self::Stopped(Obstacle::Locality) => Reason::Locality,
        }
    }
}

impl Scheduler {
    /// Why the session waits, or `None` if it waits for nothing.
    pub fn reason(&self, now: Moment, session: SessionKey) -> Option<Reason> {
        let key = self.waiting_demand(session)?;
        let by_calendars = self.explain_by_calendars(now, &self.demands[key]);
        by_calendars
            .and_then(|explanation| explanation.reason)
            .or_else(|| Some(self.cause(now, key).reason()))
    }

    /// The same in words. The estimated start is left for the caller, who knows the wall clock.
    pub fn explain(&self, now: Moment, session: SessionKey) -> Option<Explanation> {
        let key = self.waiting_demand(session)?;
        if let Some(explanation) = self.explain_by_calendars(now, &self.demands[key]) {
            return Some(explanation);
        }
        let cause = self.cause(now, key);
        let Words { mut message, mut advice } = self.put_in_words(now, key, cause);
        if self.sessions[session].was_preempted {
            message = format!("was preempted, and {message}");
            if matches!(cause, Cause::Stopped(Obstacle::NoRoom)) {
                advice = Some("nothing; it starts again when its turn comes".to_owned());
            }
        }
        Some(Explanation { reason: Some(cause.reason()), message, advice, estimated_start: None })
    }

    fn waiting_demand(&self, session: SessionKey) -> Option<DemandKey> {
        let mut demands = self.sessions.get(session)?.demands.iter().copied();
        demands.find(|&key| self.demands[key].pending > 0)
    }

    fn cause(&self, now: Moment, key: DemandKey) -> Cause {
        let demand = &self.demands[key];
        if self.session(demand).is_early {
            return Cause::Early;
        }
        if self.usable(demand) == 0 {
            return Cause::MaxRunning;
        }
        if self.claims.count_for(key) > 0 {
            return Cause::AwaitsVictims;
        }
        // A pass ends once nothing can fit, so it may never have come to this demand's limits.
        if let Err(obstacle) = self.check_limits(now, key) {
            return Cause::Stopped(obstacle);
        }
        let labels = &self.shape(demand).asked.require;
        if !self.fits_if_empty(demand, labels, |node| self.nodes.is_open(node)) {
            return Cause::NoNodeFits;
        }
        let stays = |node| self.nodes.is_open(node) && self.outlasts(node, demand, now);
        if !self.fits_if_empty(demand, labels, stays) {
            return Cause::NodesEndTooSoon;
        }
        if self.shape(demand).fits_nowhere() {
            return Cause::Stopped(Obstacle::NoRoom);
        }
        if let Some(first) = self.fcfs_stopped_at.filter(|&first| first != self.job(demand)) {
            return Cause::Behind(first);
        }
        if demand.waits_for_locality {
            return Cause::Stopped(Obstacle::Locality);
        }
        let recorded = self.classes[demand.class_key].obstacle;
        recorded
            .filter(|obstacle| obstacle.is_lack_of_room())
            .map_or(Cause::NotTried, Cause::Stopped)
    }

    /// Whether one unit would fit on the empty nodes that have `labels`, and that `counts` accepts.
    fn fits_if_empty(
        &self,
        demand: &Demand,
        labels: &Labels,
        counts: impl Fn(NodeKey) -> bool,
    ) -> bool {
        let allowed = self.nodes.keys().filter(|&node| {
            counts(node)
                && has_labels(self.nodes.spec(node), labels)
                && !self.nodes.is_among(node, &demand.class.exclude)
        });
        gang_fits(
            demand.gang(),
            allowed.map(|node| self.nodes.total(node).copies(self.need(demand))),
        )
    }

    fn put_in_words(&self, now: Moment, key: DemandKey, cause: Cause) -> Words {
        let demand = &self.demands[key];
        let session = self.session(demand);
        let needs = self.describe_need(demand);
        match cause {
            Cause::Early => {
                let id = session.spec.reservation.unwrap_or_default();
                Words::plain(format!("waits for reservation {id} to begin"))
            }
            Cause::MaxRunning => Words::advising(
                format!("already runs {} tasks, the most that it allows itself", session.running),
                "submit with a higher --max-running",
            ),
            Cause::AwaitsVictims => {
                Words::plain(format!("{needs}; other tasks have been told to stop to make room"))
            }
            Cause::NoNodeFits => self.describe_misfit_of(demand),
            Cause::NodesEndTooSoon => self.describe_lack_of_time(now, demand),
            Cause::Behind(first) => {
                Words::plain(format!("{needs}; job {first} came first, and nothing may pass it"))
            }
            Cause::NotTried => {
                Words::plain(format!("{needs}; the scheduler has yet to come to it"))
            }
            Cause::Stopped(Obstacle::PoolLimit) => self.describe_limit(demand),
            Cause::Stopped(Obstacle::Reservation) => Words::advising(
                format!("{needs}, cannot be preempted, and would run into a reservation"),
                "shorten --time, or leave out --no-requeue",
            ),
            Cause::Stopped(Obstacle::Locality) => {
                Words::plain("waits a while for a place that it prefers")
            }
            Cause::Stopped(Obstacle::Held { holder, gap }) => Words {
                message: format!(
                    "{needs}; there is room, but it is held for job {holder}, which is ahead"
                ),
                advice: advise_gap(now, gap, demand),
            },
            Cause::Stopped(Obstacle::NoRoom) => self.describe_lack_of_room(now, key),
        }
    }

    fn describe_need(&self, demand: &Demand) -> String {
        let resources = &self.shape(demand).asked.resources;
        match demand.class.gang {
            Some(gang) => format!("needs {} times {resources} at once", gang.size),
            None => format!("needs {resources}"),
        }
    }

    /// Finds the one thing that, if it were otherwise, would let the demand fit.
    fn describe_misfit_of(&self, demand: &Demand) -> Words {
        if self.nodes.count() == 0 {
            return Words::advising("the cluster has no nodes", "start an agent");
        }
        let needs = self.describe_need(demand);
        let labels = &self.shape(demand).asked.require;
        if self.fits_if_empty(demand, labels, |_| true) {
            return Words::advising(
                format!("{needs}; nodes that it needs are lost or drained"),
                "see `rota nodes`, and ask an admin to bring them back",
            );
        }
        let mut if_trusted = labels.clone();
        if_trusted.remove(TRUST_LABEL);
        if self.fits_if_empty(demand, &if_trusted, |_| true) {
            let user = &self.session(demand).spec.user;
            return Words::advising(
                format!("{needs}; the agents that could run it do not take work from {user}"),
                "ask an admin to run an agent as root, or with --trust-all-users",
            );
        }
        if self.fits_if_empty(demand, &Labels::new(), |_| true) {
            let pool = self.pools.pool_of(demand.account);
            let labels: Vec<_> =
                if_trusted.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let advice = if pool.config.require.is_empty() {
                "change --require, or start an agent that has those labels".to_owned()
            } else {
                format!(
                    "change --require, or use another pool than {}, which requires labels",
                    pool.name
                )
            };
            return Words::advising(
                format!("{needs}; too few nodes have {}", labels.join(" and ")),
                advice,
            );
        }
        let advice = if demand.class.exclude.is_empty() {
            "ask for less"
        } else {
            "ask for less, or exclude fewer nodes"
        };
        Words::advising(format!("{needs}; the nodes could not hold it even if empty"), advice)
    }

    fn describe_lack_of_time(&self, now: Moment, demand: &Demand) -> Words {
        let usable = self.usable_nodes(demand);
        let too_soon = usable.filter(|&node| !self.outlasts(node, demand, now));
        let last_end = too_soon.map(|node| self.nodes.lifespan(node).ends).max().unwrap_or(now);
        let left = Span::secs(last_end.since(now).as_secs());
        let limit = Span(demand.class.longest_stay().unwrap_or_default());
        Words::advising(
            format!("may run for {limit}; nodes that it needs leave the cluster within {left}"),
            "shorten --time, or start a node that stays longer",
        )
    }

    fn describe_limit(&self, demand: &Demand) -> Words {
        let user = &self.session(demand).spec.user;
        let more = self.unit_load(demand);
        let Some(PassedCeiling { owner, limit, used }) =
            self.pools.ceiling_passed(demand.account, more)
        else {
            let pool = self.pools.job_limit_reached(demand.account).expect("some limit stops it");
            let pool = &self.pools.pools[pool];
            let most = pool.config.max_running_per_user.unwrap_or_default();
            return Words::advising(
                format!(
                    "pool {} lets each user run {most} job(s) at once, and {user} does",
                    pool.name
                ),
                "wait for one of your jobs to end, or use another pool",
            );
        };
        let (allows, advice) = match owner {
            CeilingOwner::Pool(pool) => {
                (format!("pool {} allows", self.pools.pools[pool].name), "use another pool")
            }
            CeilingOwner::EachUserOf(pool) => (
                format!("pool {} allows each user", self.pools.pools[pool].name),
                "wait for your other tasks to end, or use another pool",
            ),
            CeilingOwner::User => (
                format!("in all pools together {user} may use"),
                "wait for your other tasks to end, or ask an admin",
            ),
        };
        let part = |of| binding_part(used + more, limit, of);
        let message =
            format!("needs {}; {allows} {}, with {} in use", part(more), part(limit), part(used));
        Words::advising(message, advice)
    }

    /// Says what room is free, and when enough will be. It advises asking for less only if
    /// something smaller would fit now.
    fn describe_lack_of_room(&self, now: Moment, key: DemandKey) -> Words {
        let demand = &self.demands[key];
        let (room, less_would_fit) = match demand.class.gang {
            Some(gang) => {
                let ranks_in = |copies| ranks_on_node(copies, gang.size.into(), gang);
                let ranks: u64 = self.copies_free(demand).map(ranks_in).sum();
                (format!("there is room for {ranks} of them"), ranks > 0)
            }
            None => self.describe_most_free(demand),
        };
        let message =
            format!("{}; {room}{}", self.describe_need(demand), self.describe_next_end(now, key));
        Words { message, advice: less_would_fit.then(|| "ask for less".to_owned()) }
    }

    /// What is free on the node that comes nearest, and whether that has some of all that is asked.
    fn describe_most_free(&self, demand: &Demand) -> (String, bool) {
        let nearest = self.nearest_to_fitting(demand).map(|node| self.nodes.free(node));
        let free = nearest.map(|room| self.nodes.resources(room)).unwrap_or_default();

        // Name only the resources that were asked for.
        let asked = &self.shape(demand).asked.resources;
        let count_free = |name| free.named.get(name).copied().unwrap_or(0);
        let shown = Resources {
            amount: free.amount.zip(asked.amount, |free, asked| if asked > 0 { free } else { 0 }),
            named: asked.named.keys().map(|name| (name.clone(), count_free(name))).collect(),
        };
        let lacking =
            asked.amount.zip(shown.amount, |asked, free| u64::from(asked > 0 && free == 0));
        let no_gpu = if lacking.gpu_milli > 0 { ", no GPU" } else { "" };
        let has_some_of_all = lacking.is_zero() && shown.named.values().all(|&count| count > 0);
        (format!("the most free on one node is {shown}{no_gpu}"), has_some_of_all)
    }

    /// The node that lacks the least for one of the demand's grants.
    fn nearest_to_fitting(&self, demand: &Demand) -> Option<NodeKey> {
        let load = self.shape(demand).load;
        let scale = Scale::of(load);
        let usable = self.usable_nodes(demand);
        usable.min_by_key(|&node| {
            sortable(scale.dominant(load.excess_over(self.nodes.free(node).load())))
        })
    }

    fn describe_next_end(&self, now: Moment, key: DemandKey) -> String {
        let Some(opening) = self.opening(now, key, |_| true) else {
            return "; preemption is clearing the nodes that it could use for other jobs"
                .to_owned();
        };
        let Some(start) = opening.start else {
            return "; the tasks in its way have no time limit".to_owned();
        };
        let ended_by_then = self.ledger.ending.iter().take_while(|&&(ends, _)| ends <= start);
        let Some(&(_, last)) = ended_by_then.last() else { return String::new() };
        let within = Span::secs(start.since(now).as_secs() + 1);
        format!("; job {} ends within {within}", self.job(self.demand_of(last)))
    }
}

/// The longest time limit, in whole seconds, with which a job would fit in a hold's gap.
fn advise_gap(now: Moment, gap: Gap, demand: &Demand) -> Option<String> {
    let length = gap.length(now).checked_sub(demand.class.extra_grace)?;
    let longest = Span::secs(length.as_secs());
    (length >= SHORTEST_USEFUL_GAP)
        .then(|| format!("a --time of at most {longest} would let it run now, in the gap"))
}

/// Finds the first resource in which `wanted` passes `limit`, and says how much of that resource
/// `of` has: for example "4 GPUs".
pub(crate) fn binding_part(wanted: Load, limit: Load, of: Load) -> String {
    let excess = wanted.excess_over(limit);
    if excess.cpu_milli == 0 && excess.memory_mib > 0 {
        format!("{} of memory", Mib(of.memory_mib))
    } else if excess.cpu_milli == 0 && excess.gpu_milli > 0 {
        format!("{} GPUs", Milli(of.gpu_milli))
    } else {
        Amount { cpu_milli: of.cpu_milli, ..Amount::ZERO }.to_string()
    }
}
