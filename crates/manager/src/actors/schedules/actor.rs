//! ScheduleActor: wakes for whichever schedule is due next.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::schedule::{ScheduleView, ScheduledRun};
use rota_model::{ScheduleId, limits};
use rota_protocol::calls::{AddSchedule, ChangeSchedule, RunSchedule};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::peers::SchedulePeers;
use super::schedule::Schedule;
use crate::messages::ToSchedules;
use crate::request::Outcome;
use crate::store::{Storage, keys};

/// The wall clock may jump, so it is looked at this often however far off the next run is.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// Before a step that has failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Before the first run after a start. By then the plan knows the cluster's size, and a router
/// knows its members'.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// Owns every schedule. It does one thing at a time, and its mailbox waits for each.
pub(crate) struct ScheduleActor {
    peers: Rc<SchedulePeers>,
    last_id: ScheduleId,
    schedules: BTreeMap<ScheduleId, Schedule>,
    timer: Option<SpawnHandle>,
}

impl Actor for ScheduleActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.timer = Some(ctx.run_later(FIRST_PAUSE, Self::wake));
    }
}

impl Handler<ToSchedules> for ScheduleActor {
    type Result = ();

    fn handle(&mut self, message: ToSchedules, ctx: &mut Context<Self>) {
        match message {
            ToSchedules::Add(caller, call, reply) => self.add(caller, *call, reply, ctx),
            ToSchedules::List(reply) => {
                reply.send(self.schedules.values().map(|schedule| schedule.view.clone()).collect());
            }
            ToSchedules::Get(id, reply) => {
                reply.send(self.find(id).map(|found| found.view.clone()))
            }
            ToSchedules::Run(caller, call, reply) => self.run_by_hand(&caller, call, reply, ctx),
            ToSchedules::Change(caller, call, reply) => self.change(caller, call, reply, ctx),
        }
    }
}

impl ScheduleActor {
    /// Reads the stored schedules, and gives the means to make the actor of them.
    pub(crate) async fn read(
        storage: &Storage,
    ) -> Result<impl FnOnce(SchedulePeers) -> Self + use<>, Failure> {
        let last_id = storage.get(keys::LAST_SCHEDULE.to_vec()).await?.unwrap_or_default();
        let stored: Vec<Schedule> = storage.all(keys::SCHEDULES).await?;
        let schedules = stored.into_iter().map(|schedule| (schedule.view.id, schedule)).collect();
        Ok(move |peers| Self { peers: Rc::new(peers), last_id, schedules, timer: None })
    }

    fn add(
        &mut self,
        caller: Caller,
        call: AddSchedule,
        reply: Outcome<ScheduleView>,
        ctx: &mut Context<Self>,
    ) {
        if let Some(first) = self.schedules.values().find(|old| old.is_repeated_by(&caller, &call))
        {
            return reply.send(Ok(first.view.clone()));
        }
        if self.schedules.len() >= limits::SCHEDULES {
            let most = limits::SCHEDULES;
            return reply
                .send(Err(failure!(Refused, "there are {most} schedules already; remove one")));
        }
        let own = self.schedules.values().filter(|schedule| schedule.view.user == caller.user);
        if own.count() >= limits::USER_SCHEDULES {
            let (user, most) = (&caller.user, limits::USER_SCHEDULES);
            return reply
                .send(Err(failure!(Refused, "{user} has {most} schedules already; remove one")));
        }
        let peers = self.peers.clone();
        let id = ScheduleId(self.last_id.0 + 1);
        let added = async move { Schedule::add(&peers, id, caller, &call).await };
        ctx.wait(added.into_actor(self).map(move |added, actor, ctx| {
            if let Ok(schedule) = &added {
                actor.last_id = id;
                actor.schedules.insert(id, schedule.clone());
            }
            reply.send(added.map(|schedule| schedule.view));
            actor.wake(ctx);
        }));
    }

    fn change(
        &mut self,
        caller: Caller,
        call: ChangeSchedule,
        reply: Outcome<()>,
        ctx: &mut Context<Self>,
    ) {
        let ChangeSchedule { id, change } = call;
        let schedule = match self.find_own(&caller, id) {
            Ok(schedule) => schedule.clone(),
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let peers = self.peers.clone();
        let changed = async move { schedule.change(&peers, &caller, change).await };
        ctx.wait(changed.into_actor(self).map(move |changed, actor, ctx| {
            let outcome = changed.map(|schedule| match schedule {
                Some(schedule) => actor.schedules.insert(id, schedule),
                None => actor.schedules.remove(&id),
            });
            reply.send(outcome.map(drop));
            actor.wake(ctx);
        }));
    }

    fn run_by_hand(
        &mut self,
        caller: &Caller,
        call: RunSchedule,
        reply: Outcome<ScheduledRun>,
        ctx: &mut Context<Self>,
    ) {
        let mut schedule = match self.find_own(caller, call.id) {
            Ok(schedule) => schedule.clone(),
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let peers = self.peers.clone();
        let ran = async move { (schedule.run_by_hand(&peers, call.nonce).await, schedule) };
        ctx.wait(ran.into_actor(self).map(|(run, schedule), actor, _| {
            actor.schedules.insert(schedule.view.id, schedule);
            reply.send(run);
        }));
    }

    fn find(&self, id: ScheduleId) -> Result<&Schedule, Failure> {
        let unknown = || failure!(NotFound, "there is no schedule {id}; see `rota schedule list`");
        self.schedules.get(&id).ok_or_else(unknown)
    }

    fn find_own(&self, caller: &Caller, id: ScheduleId) -> Result<&Schedule, Failure> {
        let schedule = self.find(id)?;
        caller.may_act_on(format_args!("schedule {id}"), &schedule.view.user)?;
        Ok(schedule)
    }

    /// Advances the schedule that is due, or sleeps until one is.
    fn wake(&mut self, ctx: &mut Context<Self>) {
        if let Some(timer) = self.timer.take() {
            ctx.cancel_future(timer);
        }
        let active = self.schedules.values().filter(|schedule| !schedule.view.paused);
        let Some(next) = active.min_by_key(|schedule| schedule.wakeup()) else { return };
        let wait = next.wakeup().since(self.peers.clock.wall());
        if !wait.is_zero() {
            self.timer = Some(ctx.run_later(wait.min(LONGEST_SLEEP), Self::wake));
            return;
        }

        let peers = self.peers.clone();
        let mut schedule = next.clone();
        let advanced = async move {
            if let Err(failure) = schedule.advance(&peers).await {
                tracing::warn!(schedule = %schedule.view.id, %failure, "the schedule is held up");
                schedule.not_before = peers.clock.wall() + RETRY_PAUSE;
            }
            schedule
        };
        ctx.wait(advanced.into_actor(self).map(|schedule, actor, ctx| {
            actor.schedules.insert(schedule.view.id, schedule);
            actor.wake(ctx);
        }));
    }
}
