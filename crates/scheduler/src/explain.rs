//! Why a session waits, from the same checks that make it wait.

use rota_model::ask::Locality;
use rota_model::config::Policy;
use rota_model::units::{Mib, Milli, Span};
use rota_model::view::{Explanation, Reason};
use rota_model::{Amount, Moment, Resources};

use crate::keys::{DemandKey, NodeKey, SessionKey};
use crate::load::{Load, Scale};
use crate::order::sortable;
use crate::pass::Obstacle;
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;
use crate::state::order_tree::ROOT;

impl Scheduler {
    /// Why the session waits, or `None` if it waits for nothing.
    pub fn reason(&self, now: Moment, session: SessionKey) -> Option<Reason> {
        self.waiting_demand(session).map(|demand| self.reason_for(now, demand))
    }

    /// The same in words. The estimated start is left for the caller, who knows the wall clock.
    pub fn explain(&self, now: Moment, session: SessionKey) -> Option<Explanation> {
        let key = self.waiting_demand(session)?;
        let reason = self.reason_for(now, key);
        let (message, advice) = self.put_in_words(now, key, reason);
        let advice = advice.map(str::to_owned);
        Some(Explanation { reason: Some(reason), message, advice, estimated_start: None })
    }

    fn waiting_demand(&self, session: SessionKey) -> Option<DemandKey> {
        let mut demands = self.sessions.get(session)?.demands.iter().copied();
        demands.find(|&key| self.demands[key].pending > 0)
    }

    fn reason_for(&self, now: Moment, key: DemandKey) -> Reason {
        let demand = &self.demands[key];
        if self.session(demand).is_early {
            return Reason::Reservation;
        }
        if self.usable(demand) == 0 {
            return Reason::MaxRunning;
        }
        if self.claims.count_for(key) > 0 {
            return Reason::Resources;
        }
        match self.check_limits(now, key) {
            Err(Obstacle::Reservation) => return Reason::Reservation,
            Err(_) => return Reason::PoolLimit,
            Ok(()) => {}
        }
        if !self.could_ever_fit(demand) {
            return Reason::NoNodeFits;
        }
        if self.shape(demand).fits_nowhere() || self.room_now(demand) < demand.width() {
            return Reason::Resources;
        }
        if demand.missed_since.is_some() && self.reach(now, demand) < Locality::Anywhere {
            return Reason::Locality;
        }
        Reason::Priority
    }

    /// How many of the demand's grants would fit now, were no room held for others.
    fn room_now(&self, demand: &Demand) -> u64 {
        let per_node = demand.gang().per_node.map_or(1, u64::from);
        let mut total: u64 = 0;
        for node in self.nodes.keys().filter(|&node| self.could_use(demand, node)) {
            let copies = self.nodes.free(node).copies(self.need(demand));
            let counted =
                if per_node == 1 { copies } else { per_node * u64::from(copies >= per_node) };
            total = total.saturating_add(counted);
        }
        total
    }

    /// The message for a reason, and any advice.
    fn put_in_words(&self, now: Moment, key: DemandKey, reason: Reason) -> (String, Option<&str>) {
        let demand = &self.demands[key];
        let session = self.session(demand);
        let resources = &self.shape(demand).asked.resources;
        let needs = match demand.class.gang {
            Some(gang) => format!("needs {} times {resources} at once", gang.size),
            None => format!("needs {resources}"),
        };
        match reason {
            Reason::Reservation if session.is_early => {
                let id = session.spec.reservation.unwrap_or_default();
                (format!("waits for reservation {id} to begin"), None)
            }
            Reason::Reservation => (
                format!("{needs}, cannot be preempted, and would run into a reservation"),
                Some("shorten --time, or leave out --no-requeue"),
            ),
            Reason::MaxRunning => (
                format!("already runs {} tasks, the most that it allows itself", session.running),
                Some("submit with a higher --max-running"),
            ),
            Reason::PoolLimit => {
                (self.describe_ceiling(demand), Some("use another pool, or ask for less"))
            }
            Reason::NoNodeFits if self.nodes.count() == 0 => {
                ("the cluster has no nodes".to_owned(), Some("start an agent"))
            }
            Reason::NoNodeFits => (
                format!("{needs}; the nodes that take work now could not hold it even if empty"),
                Some(
                    "ask for less, or see `rota nodes` for nodes that are lost, drained or closed \
                     to you",
                ),
            ),
            Reason::Locality => ("waits a while for a place that it prefers".to_owned(), None),
            Reason::Resources if self.claims.count_for(key) > 0 => {
                (format!("{needs}; other tasks have been told to stop to make room"), None)
            }
            Reason::Resources => {
                let room = self.describe_room(demand);
                let next_end = self.describe_next_end(now, demand);
                (format!("{needs}; {room}{next_end}"), Some("ask for less"))
            }
            _ => {
                let ahead = match self.pools.tree.first_demand(ROOT) {
                    Some(first) if first != key => {
                        format!("job {}", self.job(&self.demands[first]))
                    }
                    _ => "a job".to_owned(),
                };
                let backfills = self.config.policy != Policy::Fcfs;
                (
                    format!("{needs}; there is room, but it is held for {ahead}, which is ahead"),
                    backfills.then_some("a short enough --time lets it run in the gap"),
                )
            }
        }
    }

    fn describe_ceiling(&self, demand: &Demand) -> String {
        let more = self.unit_load(demand);
        let Some(ceiling) = self.pools.ceiling_passed(demand.account, more) else {
            return String::new();
        };
        let part = |of| binding_part(ceiling.used + more, ceiling.limit, of);
        format!(
            "needs {}; pool {} allows {}{}, with {} in use",
            part(more),
            self.pools.pools[ceiling.pool].name,
            if ceiling.per_user { "each user " } else { "" },
            part(ceiling.limit),
            part(ceiling.used)
        )
    }

    fn describe_room(&self, demand: &Demand) -> String {
        if demand.class.gang.is_some() {
            return format!("there is room for {} of them", self.room_now(demand));
        }
        let nearest = self.nearest_to_fitting(demand).map(|node| self.nodes.free(node));
        let free = nearest.map(|room| self.nodes.resources(room)).unwrap_or_default();

        // Name only the resources that were asked for.
        let asked = &self.shape(demand).asked.resources;
        let count_free = |name| free.named.get(name).copied().unwrap_or(0);
        let shown = Resources {
            amount: free.amount.zip(asked.amount, |free, asked| if asked > 0 { free } else { 0 }),
            named: asked.named.keys().map(|name| (name.clone(), count_free(name))).collect(),
        };
        let lacks_gpus = asked.amount.gpu_milli > 0 && shown.amount.gpu_milli == 0;
        format!("the most free on one node is {shown}{}", if lacks_gpus { ", no GPU" } else { "" })
    }

    /// The node that lacks the least for one of the demand's grants.
    fn nearest_to_fitting(&self, demand: &Demand) -> Option<NodeKey> {
        let load = self.shape(demand).load;
        let scale = Scale::of(load);
        let usable = self.nodes.keys().filter(|&node| self.could_use(demand, node));
        usable.min_by_key(|&node| {
            sortable(scale.dominant(load.excess_over(self.nodes.free(node).load())))
        })
    }

    fn describe_next_end(&self, now: Moment, demand: &Demand) -> String {
        let opening = self.opening(now, demand, |_| true);
        let Some(start) = opening.and_then(|opening| opening.start) else {
            return "; the tasks in its way have no time limit".to_owned();
        };
        let ended_by_then = self.ledger.ending.iter().take_while(|&&(ends, _)| ends <= start);
        let Some(&(_, last)) = ended_by_then.last() else { return String::new() };
        let within = Span::secs(start.since(now).as_secs() + 1);
        format!("; job {} ends within {within}", self.job(self.demand_of(last)))
    }
}

/// The part of `of` in the first resource where `wanted` passes `limit`, in words.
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
