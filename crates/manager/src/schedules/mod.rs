//! ScheduleActor: submits pipelines by the calendar, and books each run ahead.

mod firing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::schedule::ScheduleView;
use rota_model::{ScheduleId, limits};
use rota_protocol::calls::{AddSchedule, ChangeSchedule, ScheduleChange};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};
use rota_store::Change;

use crate::Cluster;
use crate::cluster::{Outcome, Reply, messages};
use crate::records::keys;
use crate::storage::put;
pub(crate) use firing::Schedule;

/// The wall clock may jump, so it is looked at this often however far off the next run is.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// It does one thing at a time: its mailbox waits for each.
/// On each job of a run, with the schedule's id.
pub(crate) const SCHEDULE_TAG: &str = "schedule";

pub(crate) struct ScheduleActor {
    cluster: Arc<Cluster>,
    last_id: ScheduleId,
    all: BTreeMap<ScheduleId, Schedule>,
    alarm: Option<SpawnHandle>,
}

pub(crate) enum ToSchedules {
    Add(Caller, Box<AddSchedule>, Outcome<ScheduleView>),
    List(Reply<Vec<ScheduleView>>),
    Change(Caller, ChangeSchedule, Outcome<()>),
}

messages!(ToSchedules);

impl Actor for ScheduleActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // By then the plan knows the cluster's size, and a router its members'.
        self.alarm = Some(ctx.run_later(RETRY_PAUSE, Self::wake));
    }
}

impl Handler<ToSchedules> for ScheduleActor {
    type Result = ();

    fn handle(&mut self, message: ToSchedules, ctx: &mut Context<Self>) {
        match message {
            ToSchedules::Add(caller, call, reply) => self.add(caller, *call, reply, ctx),
            ToSchedules::List(reply) => {
                reply.send(self.all.values().map(|it| it.view.clone()).collect())
            }
            ToSchedules::Change(caller, ChangeSchedule { id, change }, reply) => {
                let found = self.all.get(&id).ok_or_else(|| {
                    failure!(NotFound, "there is no schedule {id}; see `rota schedule list`")
                });
                let own = found.and_then(|it| {
                    caller
                        .may_act_on(format_args!("schedule {id}"), &it.view.user)
                        .map(|()| it.clone())
                });
                let cluster = self.cluster.clone();
                let changed = async move { apply(&cluster, own?, change).await };
                ctx.wait(changed.into_actor(self).map(move |changed, actor, ctx| {
                    reply.send(changed.map(|schedule| match schedule {
                        Some(schedule) => _ = actor.all.insert(id, schedule),
                        None => _ = actor.all.remove(&id),
                    }));
                    actor.wake(ctx);
                }));
            }
        }
    }
}

impl ScheduleActor {
    pub(crate) fn new(cluster: Arc<Cluster>, last_id: ScheduleId, stored: Vec<Schedule>) -> Self {
        Self {
            cluster,
            last_id,
            all: stored.into_iter().map(|it| (it.view.id, it)).collect(),
            alarm: None,
        }
    }

    fn add(
        &mut self,
        caller: Caller,
        call: AddSchedule,
        reply: Outcome<ScheduleView>,
        ctx: &mut Context<Self>,
    ) {
        let is_repeat = |it: &&Schedule| {
            it.nonce.is_some() && it.nonce == call.nonce && it.view.user == caller.user
        };
        if let Some(first) = self.all.values().find(is_repeat) {
            return reply.send(Ok(first.view.clone()));
        }
        if self.all.len() >= limits::SCHEDULES {
            return reply.send(Err(failure!(
                Refused,
                "there are {} schedules already; remove one",
                limits::SCHEDULES
            )));
        }
        let (cluster, id) = (self.cluster.clone(), ScheduleId(self.last_id.0 + 1));
        let added = async move {
            let schedule = Schedule::begin(&cluster, id, &caller, &call).await?;
            let pipeline = put(keys::numbered(keys::PIPELINES, id.0), &call.pipeline);
            cluster
                .storage
                .commit(vec![put(keys::LAST_SCHEDULE.to_vec(), &id), pipeline, schedule.record()])
                .await?;
            Ok(schedule)
        };
        ctx.wait(added.into_actor(self).map(move |added, actor, ctx| {
            reply.send(added.map(|schedule: Schedule| {
                actor.last_id = id;
                actor.all.entry(id).or_insert(schedule).view.clone()
            }));
            actor.wake(ctx);
        }));
    }

    fn wake(&mut self, ctx: &mut Context<Self>) {
        self.alarm.take().map(|alarm| ctx.cancel_future(alarm));
        let Some(first) =
            self.all.values().filter(|it| !it.view.paused).min_by_key(|it| it.wakeup())
        else {
            return;
        };
        let wait = first.wakeup().since(self.cluster.clock.wall());
        if !wait.is_zero() {
            self.alarm = Some(ctx.run_later(wait.min(LONGEST_SLEEP), Self::wake));
            return;
        }
        let (cluster, mut schedule) = (self.cluster.clone(), first.clone());
        let advanced = async move {
            if let Err(failure) = schedule.advance(&cluster).await {
                tracing::warn!(schedule = %schedule.view.id, %failure, "the schedule is held up");
                schedule.not_before = cluster.clock.wall() + RETRY_PAUSE;
            }
            schedule
        };
        ctx.wait(advanced.into_actor(self).map(|schedule, actor, ctx| {
            actor.all.insert(schedule.view.id, schedule);
            actor.wake(ctx);
        }));
    }
}

/// `None` if it is gone. A run that has been submitted goes on.
async fn apply(
    cluster: &Cluster,
    mut schedule: Schedule,
    change: ScheduleChange,
) -> Result<Option<Schedule>, Failure> {
    let (id, was_paused) = (schedule.view.id, schedule.view.paused);
    schedule.view.paused = change != ScheduleChange::Resume;
    if schedule.view.paused {
        schedule.give_back(cluster).await;
    } else if was_paused {
        schedule.move_to(schedule.calendar()?.after(cluster.clock.wall()));
    }
    if change == ScheduleChange::Remove {
        let gone = [keys::SCHEDULES, keys::PIPELINES]
            .map(|table| Change::Delete(keys::numbered(table, id.0)));
        return cluster.storage.commit(gone.into()).await.map(|()| None);
    }
    cluster.storage.commit(vec![schedule.record()]).await.map(|()| Some(schedule))
}
