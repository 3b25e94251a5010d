//! How an actor drives a state machine.

use actix::prelude::*;
use rota_lifecycle::{Machine, World};
use rota_model::Moment;

use crate::settings::Settings;

/// A timer that is kept set for the earliest of an actor's deadlines.
#[derive(Default)]
pub(super) struct Alarm(Option<(Moment, SpawnHandle)>);

impl Alarm {
    /// Makes sure that `ring` is called by `deadline`. It may be called earlier, and must then call
    /// [`Self::has_rung`].
    pub(super) fn set<A: Actor<Context = Context<A>>>(
        &mut self,
        now: Moment,
        deadline: Option<Moment>,
        ctx: &mut Context<A>,
        ring: fn(&mut A, &mut Context<A>),
    ) {
        if let Some((set_for, timer)) = self.0 {
            if deadline.is_some_and(|deadline| set_for <= deadline) {
                return;
            }
            ctx.cancel_future(timer);
        }
        self.0 = deadline.map(|deadline| (deadline, ctx.run_later(deadline.since(now), ring)));
    }

    pub(super) fn has_rung(&mut self) {
        self.0 = None;
    }
}

/// The effects of the machine that actor `A` drives.
pub(super) type EffectOf<A> = <<A as Driver>::Machine as Machine>::Effect;

/// An actor that owns one [`Machine`]. It says how each effect is carried out, and the rest is here.
pub(super) trait Driver: Actor<Context = Context<Self>> {
    type Machine: Machine;

    fn parts(&mut self) -> (&mut Self::Machine, &mut Alarm, &Settings);

    fn carry_out(&mut self, effect: EffectOf<Self>, ctx: &mut Context<Self>);

    fn start_machine(&mut self, ctx: &mut Context<Self>) {
        self.step(ctx, Machine::start);
    }

    fn feed(&mut self, input: <Self::Machine as Machine>::Input, ctx: &mut Context<Self>) {
        self.step(ctx, |machine, world, effects| machine.handle(world, input, effects));
    }

    /// Feeds the machine the input that `work` ends in. Other messages are handled meanwhile.
    fn feed_later(
        &mut self,
        work: impl Future<Output = <Self::Machine as Machine>::Input> + 'static,
        ctx: &mut Context<Self>,
    ) {
        ctx.spawn(work.into_actor(self).map(|input, actor, ctx| actor.feed(input, ctx)));
    }

    fn step(
        &mut self,
        ctx: &mut Context<Self>,
        step: impl FnOnce(&mut Self::Machine, &World, &mut Vec<EffectOf<Self>>),
    ) {
        let mut effects = Vec::new();
        let (machine, alarm, settings) = self.parts();
        settings.with_world(|world| {
            step(machine, world, &mut effects);
            alarm.set(world.now, machine.next_deadline(), ctx, |actor, ctx| {
                let (_, alarm, _) = actor.parts();
                alarm.has_rung();
                actor.step(ctx, Machine::handle_deadline);
            });
        });
        if settings.checks_invariants {
            machine.check_invariants();
        }
        for effect in effects {
            self.carry_out(effect, ctx);
        }
    }
}
