//! Why a session waits, from the same checks that make it wait.

use rota_model::ask::Locality;
use rota_model::config::Policy;
use rota_model::units::{Mib, Milli, Span};
use rota_model::view::{Explanation, Reason};
use rota_model::{Amount, Moment, Resources};

use crate::demand::Demand;
use crate::load::{Load, Scale};
use crate::pass::Obstacle;
use crate::tournament::ROOT;
use crate::{DemandKey, Scheduler, SessionKey};

impl Scheduler {
    /// `None` if it waits for nothing.
    pub fn reason(&self, now: Moment, session: SessionKey) -> Option<Reason> {
        self.waiting_demand(session).map(|demand| self.reason_for(now, demand))
    }

    /// The estimated start is left for the caller, who knows the wall clock.
    pub fn explain(&self, now: Moment, session: SessionKey) -> Option<Explanation> {
        let key = self.waiting_demand(session)?;
        let reason = self.reason_for(now, key);
        let (message, advice) = self.put_in_words(now, key, reason);
        let advice = advice.map(str::to_owned);
        Some(Explanation { reason: Some(reason), message, advice, estimated_start: None })
    }

    fn waiting_demand(&self, session: SessionKey) -> Option<DemandKey> {
        self.sessions.get(session)?.demands.iter().copied().find(|&it| self.demands[it].pending > 0)
    }

    fn reason_for(&self, now: Moment, key: DemandKey) -> Reason {
        let demand = &self.demands[key];
        let shape = &self.shapes[demand.kind.shape];
        if self.sessions[demand.session].early {
            return Reason::Reservation;
        }
        if self.usable(demand) == 0 {
            return Reason::MaxRunning;
        }
        if self.preemption.awaits_victims(key) {
            return Reason::Resources;
        }
        match self.check_limits(now, key) {
            Err(Obstacle::Reservation) => Reason::Reservation,
            Err(_) => Reason::PoolLimit,
            Ok(()) if !self.could_ever_fit(demand) => Reason::NoNodeFits,
            Ok(()) if shape.is_asleep() || self.room_now(demand) < demand.width() => {
                Reason::Resources
            }
            Ok(())
                if demand.missed_since.is_some() && self.reach(now, key) < Locality::Anywhere =>
            {
                Reason::Locality
            }
            Ok(()) => Reason::Priority,
        }
    }

    /// How many of the demand's grants would fit now, were no room held for others.
    fn room_now(&self, demand: &Demand) -> u64 {
        let need = &self.shapes[demand.kind.shape].need;
        let least = demand.kind.gang.and_then(|gang| gang.per_node).map_or(1, u64::from);
        let usable = self.nodes.keys().filter(|&node| self.could_use(demand, node));
        let copies = usable.map(|node| self.nodes.free(node).copies(need));
        copies
            .map(|copies| if least > 1 { least * u64::from(copies >= least) } else { copies })
            .sum()
    }

    fn put_in_words(&self, now: Moment, key: DemandKey, reason: Reason) -> (String, Option<&str>) {
        let demand = &self.demands[key];
        let (session, shape) = (&self.sessions[demand.session], &self.shapes[demand.kind.shape]);
        let needs = match demand.kind.gang {
            Some(gang) => format!("needs {} times {} at once", gang.size, shape.identity.0),
            None => format!("needs {}", shape.identity.0),
        };
        match reason {
            Reason::Reservation if session.early => {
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
            Reason::NoNodeFits if self.nodes.keys().len() == 0 => {
                ("the cluster has no nodes".to_owned(), Some("start an agent"))
            }
            Reason::NoNodeFits => (
                format!("{needs}; the nodes that take work now could not hold it even if empty"),
                Some(
                    "ask for less, or see `rota nodes` for nodes that are lost, drained or closed to you",
                ),
            ),
            Reason::Locality => ("waits a while for a place that it prefers".to_owned(), None),
            Reason::Resources if self.preemption.awaits_victims(key) => {
                (format!("{needs}; other tasks have been told to stop to make room"), None)
            }
            Reason::Resources => (
                format!(
                    "{needs}; {}{}",
                    self.describe_room(demand),
                    self.describe_next_end(now, demand)
                ),
                Some("ask for less"),
            ),
            _ => {
                let first = self.pools.seats.winner(ROOT).filter(|&first| first != key);
                let ahead = first.map(|it| self.sessions[self.demands[it].session].spec.job);
                let ahead = ahead.map_or("a job".to_owned(), |job| format!("job {job}"));
                let advice = (self.config.policy != Policy::Fcfs)
                    .then_some("a short enough --time lets it run in the gap");
                (
                    format!("{needs}; there is room, but it is held for {ahead}, which is ahead"),
                    advice,
                )
            }
        }
    }

    fn describe_ceiling(&self, demand: &Demand) -> String {
        let more = self.unit_load(demand);
        self.pools.ceiling_passed(demand.account, more).map_or_else(String::new, |ceiling| {
            let part = |of| binding_part(ceiling.used + more, ceiling.limit, of);
            format!(
                "needs {}; pool {} allows {}{}, with {} in use",
                part(more),
                self.pools.pools[ceiling.pool].name,
                if ceiling.per_user { "each user " } else { "" },
                part(ceiling.limit),
                part(ceiling.used)
            )
        })
    }

    fn describe_room(&self, demand: &Demand) -> String {
        if demand.kind.gang.is_some() {
            return format!("there is room for {} of them", self.room_now(demand));
        }
        let shape = &self.shapes[demand.kind.shape];
        let short =
            |&node: &_| Scale::of(shape.load).dominant(shape.load - self.nodes.free(node).load());
        let usable = self.nodes.keys().filter(|&node| self.could_use(demand, node));
        let nearest = usable.min_by_key(|node| short(node).to_bits());
        let free =
            nearest.map(|node| self.nodes.resources(self.nodes.free(node))).unwrap_or_default();
        // Name only the resources that were asked for.
        let asked = &shape.identity.0;
        let free = Resources {
            amount: free.amount.zip(asked.amount, |free, asked| if asked > 0 { free } else { 0 }),
            named: (asked.named.keys())
                .map(|name| (name.clone(), free.named.get(name).copied().unwrap_or(0)))
                .collect(),
        };
        let no_gpus = asked.amount.gpu_milli > 0 && free.amount.gpu_milli == 0;
        format!("the most free on one node is {free}{}", if no_gpus { ", no GPU" } else { "" })
    }

    fn describe_next_end(&self, now: Moment, demand: &Demand) -> String {
        let Some(start) = self.opening(now, demand, |_| true).and_then(|opening| opening.start)
        else {
            return "; the tasks in its way have no time limit".to_owned();
        };
        let last = self.ledger.ending.iter().take_while(|(ends, _)| *ends <= start).last();
        last.map_or_else(String::new, |&(_, grant)| {
            let job =
                self.sessions[self.demands[self.ledger.entries[grant].demand].session].spec.job;
            format!("; job {job} ends within {}", Span::secs(start.since(now).as_secs() + 1))
        })
    }
}

/// The part of `of` in the first resource where `wanted` passes `limit`.
pub(crate) fn binding_part(wanted: Load, limit: Load, of: Load) -> String {
    match (0..3).find(|&part| wanted.0[part] > limit.0[part]) {
        Some(1) => format!("{} of memory", Mib(of.0[1])),
        Some(2) => format!("{} GPUs", Milli(of.0[2])),
        _ => Amount { cpu_milli: of.0[0], ..Amount::ZERO }.to_string(),
    }
}
