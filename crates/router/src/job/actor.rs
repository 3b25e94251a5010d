//! RoutedJobActor: drives the machine of one batch job at a router.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::try_join_all;
use rota_federation::job::{Effect, Input, Outlook, RoutedJob, RoutedWrite, Spread};
use rota_lifecycle::job::LiveJob;
use rota_manager::messages::ToJob;
use rota_manager::store::{Storage, changes_for, keys, put};
use rota_manager::{Publisher, Settings};
use rota_model::{JobId, Name};
use rota_protocol::Failure;
use rota_protocol::calls::{Control, MemberState};
use rota_store::Change;

use super::{amending, contents, sync};
use crate::members::Members;
use crate::messages::{ToDispatcher, ToMemberActor, ToRoutedJob};
use crate::records::{read_spread, spread_key};
use crate::reservations::Reservations;

/// How often it looks at its members' states, and tries again what has failed.
const TICK: Duration = Duration::from_millis(500);

/// The addresses that routed jobs use. They all share one copy.
pub(crate) struct JobPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) publisher: Publisher,
    pub(crate) members: Arc<Members>,
    pub(crate) dispatcher: Recipient<ToDispatcher>,
    pub(crate) reservations: Reservations,
}

/// Owns one [`RoutedJob`], and carries out its effects.
pub(crate) struct RoutedJobActor {
    /// It is unset only until the job's stored parts have been read, and the mailbox waits for that.
    machine: Option<RoutedJob>,
    peers: Arc<JobPeers>,
    /// It has had its last request.
    is_closed: bool,
}

impl Actor for RoutedJobActor {
    type Context = Context<Self>;

    /// actix stops an actor that nobody has the address of, even with messages left in its mailbox.
    fn stopping(&mut self, _: &mut Context<Self>) -> Running {
        if self.is_closed { Running::Stop } else { Running::Continue }
    }
}

impl Handler<ToJob> for RoutedJobActor {
    type Result = ();

    fn handle(&mut self, message: ToJob, ctx: &mut Context<Self>) {
        match message {
            ToJob::Message(message) => self.feed(Input::Message(message), ctx),
            ToJob::Close => self.is_closed = true,
        }
    }
}

impl Handler<ToRoutedJob> for RoutedJobActor {
    type Result = ();

    fn handle(&mut self, ToRoutedJob(input): ToRoutedJob, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}

impl RoutedJobActor {
    pub(crate) fn start(live: LiveJob, peers: Arc<JobPeers>) -> Addr<Self> {
        let job = &live.job;
        let mut view = Box::new(job.view(0));
        view.reason = job.blocked_by(&live.parents);
        peers.publisher.publish(&job.record, view, Vec::new());
        let id = job.id;
        let has_begun = job.progress.mark > 0;
        let reservation = job.record.spec.reservation;
        let reader = peers.clone();
        let read = async move {
            let mut reserved = None;
            if let Some(id) = reservation
                && let Ok(remote) = reader.reservations.locate(id).await
            {
                reserved = Some((remote.client.name.clone(), remote.id));
            }
            let spread = match has_begun {
                true => Storage::until_done(|| read_spread(&reader.storage, id)).await,
                false => Spread::default(),
            };
            RoutedJob::new(live, spread, reserved, uuid::Uuid::new_v4().as_u64_pair().1)
        };
        Self::create(|ctx| {
            peers.dispatcher.do_send(ToDispatcher::Enrol {
                job: id,
                actor: ctx.address().recipient(),
                has_begun,
            });
            let actor = Self { machine: None, peers, is_closed: false };
            ctx.wait(read.into_actor(&actor).map(|machine, actor, ctx| {
                actor.machine = Some(machine);
                actor.tick(ctx);
            }));
            actor
        })
    }

    fn machine(&self) -> &RoutedJob {
        self.machine.as_ref().expect("nothing is handled before the job is read")
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        if !self.machine().job().has_ended() {
            self.feed(Input::Tick, ctx);
            ctx.run_later(TICK, Self::tick);
        }
    }

    fn feed(&mut self, input: Input, ctx: &mut Context<Self>) {
        let JobPeers { settings, members, .. } = &*self.peers;
        let is_lost = |name: &Name| {
            members.get(name).ok().is_none_or(|member| member.state() == MemberState::Lost)
        };
        let outlook =
            Outlook { now: settings.clock.now(), wall: settings.clock.wall(), is_lost: &is_lost };
        let mut effects = Vec::new();
        let machine = self.machine.as_mut().expect("nothing is handled before the job is read");
        machine.handle(&outlook, input, &mut effects);
        for effect in effects {
            self.carry_out(effect, ctx);
        }
    }

    /// Feeds the machine the input that `work` ends in, before any other.
    fn feed_next(&self, work: impl Future<Output = Input> + 'static, ctx: &mut Context<Self>) {
        ctx.wait(work.into_actor(self).map(|input, actor, ctx| actor.feed(input, ctx)));
    }

    fn carry_out(&self, effect: Effect, ctx: &mut Context<Self>) {
        let job = self.machine().job();
        let JobPeers { storage, publisher, members, dispatcher, .. } = &*self.peers;
        match effect {
            Effect::Commit(writes) => {
                let stored = storage.persist(routed_changes(job.id, writes));
                let committed = async {
                    stored.await;
                    Input::Committed
                };
                self.feed_next(committed, ctx);
            }
            Effect::ReadContents => {
                let read = contents::read(storage, job);
                self.feed_next(async { Input::ContentsRead(read.await) }, ctx);
            }
            Effect::ChangeParts(change, amendment, reply) => {
                let made = amending::make(members.clone(), job.record.user.clone(), change);
                self.feed_next(async { Input::PartsChanged(amendment, made.await, reply) }, ctx);
            }
            Effect::Sync(part) => {
                let members = members.clone();
                let synced =
                    async move { Input::Synced(part.key, sync::run(&members, *part).await) };
                ctx.spawn(synced.into_actor(self).map(|input, actor, ctx| actor.feed(input, ctx)));
            }
            Effect::PassOn(calls, reply) => {
                let done = pass_on(members.clone(), job.record.user.clone(), calls);
                actix::spawn(async { reply.send(done.await) });
            }
            Effect::Member(name, news) => {
                if let Ok(member) = members.get(&name) {
                    member.actor.do_send(ToMemberActor(news, ctx.address().recipient()));
                }
            }
            Effect::Dispatcher(standing) => {
                dispatcher.do_send(ToDispatcher::Standing(job.id, standing))
            }
            Effect::Publish(view, tasks) => publisher.publish(&job.record, view, tasks),
            Effect::ReadList => publisher.ask_for_list(job.id),
            Effect::Answer(answer) => answer.send(),
        }
    }
}

fn routed_changes(job: JobId, writes: Vec<RoutedWrite>) -> Vec<Change> {
    let mut changes = Vec::new();
    for write in writes {
        match write {
            RoutedWrite::Record(write) => changes.extend(changes_for([*write])),
            RoutedWrite::Spread(Some(spread)) => changes.push(put(spread_key(job), &spread)),
            RoutedWrite::Spread(None) => changes.push(Change::Delete(spread_key(job))),
            RoutedWrite::Orphan(member, orphan) => {
                changes.push(put(keys::orphan(&member, orphan.key), &orphan))
            }
        }
    }
    changes
}

async fn pass_on(
    members: Arc<Members>,
    user: Name,
    calls: Vec<(Name, Control)>,
) -> Result<(), Failure> {
    let make = async |(member, call): (Name, Control)| {
        members.get(&member)?.client.call(Some(&user), call).await
    };
    try_join_all(calls.into_iter().map(make)).await.map(drop)
}
