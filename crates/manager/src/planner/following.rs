//! Each tick: size the plans to the live nodes, repair them, and pass the guarantees on.

use std::time::Duration;

use actix::prelude::*;
use rota_model::reservation::{ChangeKind, ReservationState};
use rota_model::{Amount, Name, Run, Timeline, Timestamp};
use rota_protocol::Failure;

use super::ReservationPlanActor;
use crate::cluster::ask;
use crate::fleet::ToFleet;
use crate::scheduler::{Commitments, ToScheduler};

const TICK: Duration = Duration::from_millis(500);
/// On top of the grace period: time to choose the victims, and to launch in their place.
const MARGIN: Duration = Duration::from_secs(1);
/// How far ahead, and in how many runs at most, the scheduler is told of the plan.
const PROMISED_MS: i64 = 14 * 24 * 60 * 60 * 1000;
const PROMISED_RUNS: usize = 1000;

pub(super) struct Survey {
    /// Each size of node that is up, and how many there are.
    nodes: Vec<(Amount, u64)>,
    commitments: Commitments,
}

impl Survey {
    fn capacity(&self) -> Amount {
        self.nodes.iter().map(|&(size, count)| size.times(count)).sum()
    }
}

impl ReservationPlanActor {
    pub(super) fn survey(&self) -> impl Future<Output = Result<Survey, Failure>> + use<> {
        let nodes = ask(&self.cluster.fleet, ToFleet::Sizes);
        let commitments = ask(&self.cluster.scheduler, ToScheduler::Commitments);
        async { Ok(Survey { nodes: nodes.await?, commitments: commitments.await? }) }
    }

    /// A pool's plan has that pool's share, and the plan above it has what is left.
    pub(super) fn resize_plans(&mut self, survey: &Survey) {
        let capacity = survey.capacity();
        let mut sizes = std::collections::BTreeMap::from([(None, capacity)]);
        let shares = (self.plans.len() > 1)
            .then(|| rota_scheduler::entitlements(&self.cluster.config(), capacity));
        for (pool, share) in shares
            .into_iter()
            .flatten()
            .filter(|(it, _)| self.plans.contains_key(&Some(it.clone())))
        {
            let parent = pool.rsplit_once('.').map(|(parent, _)| Name::from(parent));
            *sizes.entry(self.plan_key(parent.as_ref())).or_default() -= share;
            sizes.insert(Some(pool), share);
        }
        for (pool, plan) in &mut self.plans {
            plan.set_capacity(sizes.get(pool).copied().unwrap_or_default(), survey.nodes.clone());
        }
    }

    /// What cannot be preempted, and until its notice has run out, what can. A pool's plan counts
    /// only as much of that as the rest of the cluster could not hold.
    pub(super) fn unavailable(
        &self,
        pool: &Option<Name>,
        survey: &Survey,
        now: Timestamp,
    ) -> Timeline {
        let (mut held, elsewhere) =
            (survey.commitments.pinned.clone(), survey.capacity() - self.plans[pool].capacity());
        held.update(now.0..now.0 + self.lead(), |pinned| {
            pinned.zip(survey.commitments.borrowed, u64::max)
        });
        held.runs().map(|run| Run { amount: run.amount - elsewhere, ..run }).collect()
    }

    fn lead(&self) -> i64 {
        (Timestamp(0)
            + self.cluster.config().kill_grace.0.min(Duration::from_secs(1 << 30))
            + MARGIN)
            .0
    }

    pub(super) fn tick(&mut self, ctx: &mut Context<Self>) {
        self.timer.take().map(|timer| ctx.cancel_future(timer));
        ctx.wait(self.survey().into_actor(self).map(|survey, planner, ctx| {
            let (now, mode) = (planner.cluster.clock.wall(), planner.cluster.mode());
            // Nodes that have not reported yet are not lost, so a restart alone moves nothing.
            if let Some(survey) = survey.ok().filter(|_| !mode.recovering && !mode.safe) {
                planner.resize_plans(&survey);
                planner.replan(now, ctx);
                if std::mem::replace(&mut planner.checked_capacity, survey.capacity())
                    != survey.capacity()
                {
                    planner.warn_of_overbooking(now, ctx);
                }
            }
            planner.expire(now);
            planner.send_promises(now);
            planner.follow(ctx);
        }));
    }

    fn replan(&mut self, now: Timestamp, ctx: &mut Context<Self>) {
        let mut changed = Vec::new();
        for plan in self.plans.values_mut() {
            let (outcome, cause) =
                (plan.replan(now), format!("the plan shrank to {}", plan.capacity()));
            for (id, moved) in
                outcome.moved.into_iter().filter_map(|id| Some((id, plan.get(id)?.clone())))
            {
                let start = moved
                    .runs_in(now.0..now.0 + 500 * PROMISED_MS / 14)
                    .next()
                    .map_or(now, |run| Timestamp(run.start));
                changed.push((
                    id,
                    self.bookings[&id].changed(
                        now,
                        moved,
                        ChangeKind::Moved,
                        format!("moved to {start}, since {cause}"),
                    ),
                ));
            }
            for (id, _, obstacle) in outcome.dropped {
                let message = format!("dropped, since {cause}, and {obstacle}");
                changed
                    .push((id, self.bookings[&id].closed(now, ReservationState::Dropped, message)));
            }
        }
        for (id, booking) in &changed {
            tracing::warn!(reservation = %id, change = booking.history.last().map(|it| it.message.as_str()), "replanned");
        }
        if !changed.is_empty() {
            self.record(changed, ctx);
        }
    }

    /// What lies past the enforcement window is left in place, but its owners should know now.
    fn warn_of_overbooking(&mut self, now: Timestamp, ctx: &mut Context<Self>) {
        let mut changed = Vec::new();
        for plan in self.plans.values() {
            let message = format!(
                "at risk, since the plan shrank to {}, below what is booked for its time",
                plan.capacity()
            );
            for (id, booking) in plan
                .overbooked(now.0..now.0 + PROMISED_MS)
                .into_iter()
                .map(|id| (id, &self.bookings[&id]))
            {
                if booking.history.last().is_none_or(|last| last.kind != ChangeKind::AtRisk) {
                    changed.push((
                        id,
                        booking.changed(
                            now,
                            booking.reservation.clone(),
                            ChangeKind::AtRisk,
                            message.clone(),
                        ),
                    ));
                }
            }
        }
        if !changed.is_empty() {
            self.record(changed, ctx);
        }
    }

    fn send_promises(&mut self, now: Timestamp) {
        if !std::mem::take(&mut self.promises_changed) {
            return;
        }
        let loads: Vec<_> =
            self.plans.values().map(|plan| plan.load_in(now.0..now.0 + PROMISED_MS)).collect();
        let runs: Vec<_> =
            loads.iter().flat_map(Timeline::runs).collect::<Timeline>().runs().collect();
        let merged =
            runs.chunks(runs.len().div_ceil(PROMISED_RUNS).max(1)).filter_map(|neighbours| {
                neighbours
                    .iter()
                    .copied()
                    .reduce(|a, b| Run::new(a.start..b.end, a.amount.zip(b.amount, u64::max)))
            });
        self.cluster.scheduler.do_send(ToScheduler::Promised(merged.collect()));
    }

    pub(super) fn follow(&mut self, ctx: &mut Context<Self>) {
        let (now, lead, bookings) = (self.cluster.clock.wall(), self.lead(), &self.bookings);
        let guarantees =
            self.follower.poll(now.0, lead, |id| bookings.get(&id).map(|it| &it.reservation));
        // Each start or end slides the window of what the scheduler has been told.
        self.promises_changed |= !guarantees.is_empty();
        if !guarantees.is_empty() {
            self.cluster.scheduler.do_send(ToScheduler::Guarantees(guarantees));
        }
        if self.timer.is_none() && (self.promises_changed || !self.bookings.is_empty()) {
            self.timer = Some(ctx.run_later(TICK, Self::tick));
        }
    }
}
