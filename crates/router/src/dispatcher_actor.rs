//! DispatcherActor: the pure dispatcher's mailbox and alarm clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_federation::dispatch::{Dispatcher, Effect, Surroundings};
use rota_federation::job::Input;
use rota_federation::names::{localise_all, localise_shape};
use rota_manager::Settings;
use rota_model::{Amount, JobId};
use rota_protocol::calls::{GetRoom, WorkClass};

use crate::members::Members;
use crate::messages::{ToDispatcher, ToRoutedJob};

/// A member that takes longer to say what room it has is taken to have said nothing.
const SURVEY_PATIENCE: Duration = Duration::from_secs(5);

/// Owns the [`Dispatcher`]. It makes a pass whenever something has changed.
pub(crate) struct DispatcherActor {
    dispatcher: Dispatcher,
    settings: Settings,
    members: Arc<Members>,
    jobs: HashMap<JobId, Recipient<ToRoutedJob>>,
    is_pass_due: bool,
    is_alarm_set: bool,
}

impl Actor for DispatcherActor {
    type Context = Context<Self>;
}

impl Handler<ToDispatcher> for DispatcherActor {
    type Result = ();

    fn handle(&mut self, message: ToDispatcher, ctx: &mut Context<Self>) {
        match message {
            ToDispatcher::Enrol { job, actor, has_begun } => {
                self.jobs.insert(job, actor);
                if has_begun {
                    self.dispatcher.expect(job);
                }
                return;
            }
            ToDispatcher::Standing(job, Some(standing)) => {
                self.dispatcher.update(self.settings.clock.now(), job, *standing);
            }
            ToDispatcher::Standing(job, None) => {
                self.jobs.remove(&job);
                self.dispatcher.remove(job);
            }
            ToDispatcher::Reconsider => self.dispatcher.reconsider(),
            ToDispatcher::Explain(job, reply) => {
                return self.step(ctx, |dispatcher, around, _| {
                    reply.send(dispatcher.explain(around, job))
                });
            }
        }
        self.pass_soon(ctx);
    }
}

impl DispatcherActor {
    pub(crate) fn new(settings: Settings, members: Arc<Members>) -> Self {
        let dispatcher = Dispatcher::new(fastrand::u64(..));
        Self {
            dispatcher,
            settings,
            members,
            jobs: HashMap::new(),
            is_pass_due: false,
            is_alarm_set: false,
        }
    }

    /// Whatever else arrives in this round of the event loop shares the pass.
    fn pass_soon(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_pass_due, true) {
            ctx.spawn(
                tokio::task::yield_now().into_actor(self).map(|(), actor, ctx| actor.pass(ctx)),
            );
        }
    }

    fn pass(&mut self, ctx: &mut Context<Self>) {
        self.is_pass_due = false;
        self.step(ctx, Dispatcher::pass);
        if let Some(deadline) = self.dispatcher.next_deadline().filter(|_| !self.is_alarm_set) {
            self.is_alarm_set = true;
            ctx.run_later(deadline.since(self.settings.clock.now()), |actor, ctx| {
                actor.is_alarm_set = false;
                actor.pass_soon(ctx);
            });
        }
    }

    fn step(
        &mut self,
        ctx: &mut Context<Self>,
        step: impl FnOnce(&mut Dispatcher, &Surroundings, &mut Vec<Effect>),
    ) {
        let mut effects = Vec::new();
        let around = Surroundings {
            now: self.settings.clock.now(),
            config: &self.settings.config(),
            members: &self.members.survey(Amount::ZERO),
            places: &self.members.places.borrow(),
        };
        step(&mut self.dispatcher, &around, &mut effects);
        for effect in effects {
            match effect {
                Effect::Order(job, order) => {
                    self.jobs[&job].do_send(ToRoutedJob(Input::Order(order)))
                }
                Effect::Measure(member, classes) => self.measure(member, &classes, ctx),
            }
        }
    }

    fn measure(&self, member: usize, classes: &[Arc<WorkClass>], ctx: &mut Context<Self>) {
        let client = self.members.all()[member].client.clone();
        let localise = |class: &Arc<WorkClass>| WorkClass {
            shape: localise_shape(&client.name, &class.shape),
            exclude: localise_all(&client.name, &class.exclude),
            ..WorkClass::clone(class)
        };
        let call = GetRoom { classes: classes.iter().map(localise).collect() };
        let answer =
            async move { tokio::time::timeout(SURVEY_PATIENCE, client.call(None, call)).await };
        ctx.spawn(answer.into_actor(self).map(move |answer, actor, ctx| {
            let rooms = answer.ok().and_then(Result::ok).unwrap_or_default();
            actor.step(ctx, |dispatcher, around, effects| {
                dispatcher.measured(around, member, rooms, effects)
            });
            actor.pass_soon(ctx);
        }));
    }
}
