//! ReservationPlanActor: owns the [`Planner`], and carries out its effects.

use std::time::Duration;

use actix::prelude::*;
use rota_lifecycle::trust;
use rota_model::ReservationId;
use rota_model::reservation::ReservationView;
use rota_plan::{Application, Booking, Denial, Effect, Input, Planner, Requester};
use rota_protocol::calls::{ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure};

use super::peers::PlannerPeers;
use crate::actor_messages;
use crate::messages::ToPlanner;
use crate::request::Outcome;

/// How often the plans are compared with the nodes while anything is booked.
const TICK: Duration = Duration::from_millis(500);

/// The actor behind every call about reservations. Its mailbox waits while an effect is in
/// progress, so the planner gets the answer to that effect next.
pub(crate) struct ReservationPlanActor {
    planner: Planner,
    peers: PlannerPeers,
    /// Where the answer to the request in progress goes.
    waiting: Option<Waiting>,
    tick_is_due: bool,
}

/// The actor's reminder to itself.
struct Tick;

actor_messages!(Tick);

enum Waiting {
    Reserve(Outcome<ReservationView>),
    Cancel(Outcome<()>),
}

impl Actor for ReservationPlanActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let effects = self.planner.start(self.peers.now());
        self.carry_out(effects, ctx);
    }
}

impl Handler<ToPlanner> for ReservationPlanActor {
    type Result = ();

    fn handle(&mut self, message: ToPlanner, ctx: &mut Context<Self>) {
        let now = self.peers.now();
        match message {
            ToPlanner::Reserve(caller, call, reply) => {
                self.waiting = Some(Waiting::Reserve(reply));
                self.feed(Input::Reserve(application(caller, *call)), ctx);
            }
            ToPlanner::Cancel(caller, id, reply) => {
                self.waiting = Some(Waiting::Cancel(reply));
                self.feed(Input::Cancel(requester(caller), id), ctx);
            }
            ToPlanner::GiveBack(id) => self.feed(Input::GiveBack(id), ctx),
            ToPlanner::Reconfigured => self.feed(Input::Reconfigured(self.peers.config()), ctx),
            ToPlanner::Get(id, reply) => reply.send(self.planner.get(now, id).map_err(failure)),
            ToPlanner::List(ListReservations { after, limit, all }, reply) => {
                reply.send(self.planner.list(now, after, all).take(limit).collect());
            }
        }
    }
}

impl Handler<Tick> for ReservationPlanActor {
    type Result = ();

    fn handle(&mut self, _: Tick, ctx: &mut Context<Self>) {
        self.tick_is_due = false;
        self.feed(Input::Tick, ctx);
    }
}

impl ReservationPlanActor {
    pub(crate) fn new(
        peers: PlannerPeers,
        last_id: ReservationId,
        stored: Vec<(ReservationId, Booking)>,
    ) -> Self {
        let planner = Planner::new(peers.config(), last_id, stored);
        Self { planner, peers, waiting: None, tick_is_due: false }
    }

    fn feed(&mut self, input: Input, ctx: &mut Context<Self>) {
        let effects = self.planner.handle(self.peers.now(), input);
        self.carry_out(effects, ctx);
    }

    fn carry_out(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Survey(wanted) => self.wait_for(self.peers.survey(wanted), ctx),
                Effect::Propose(proposal) => self.wait_for(self.peers.propose(proposal), ctx),
                Effect::Commit { last_id, bookings } => {
                    self.wait_for(self.peers.commit(last_id, &bookings), ctx);
                }
                Effect::Persist(bookings) => self.wait_for(self.peers.persist(&bookings), ctx),
                Effect::Delete(ids) => self.peers.delete(&ids),
                Effect::Update(update) => self.peers.update_scheduler(update),
                Effect::Notify(notice) => self.peers.notify(*notice),
                Effect::Warn(id, change) => tracing::warn!(reservation = %id, change, "replanned"),
                Effect::Answer(answer) => self.answer(answer.map_err(failure)),
            }
        }
        if self.planner.needs_ticks() && !self.tick_is_due {
            self.tick_is_due = true;
            // It goes through the mailbox, since a timer may fire while an effect is in progress.
            ctx.run_later(TICK, |_, ctx| ctx.address().do_send(Tick));
        }
    }

    /// Holds back the mailbox until the planner has had `answer`.
    fn wait_for(&self, answer: impl Future<Output = Input> + 'static, ctx: &mut Context<Self>) {
        ctx.wait(answer.into_actor(self).map(|input, actor, ctx| actor.feed(input, ctx)));
    }

    fn answer(&mut self, answer: Result<Box<ReservationView>, Failure>) {
        match self.waiting.take().expect("the planner answers each request once") {
            Waiting::Reserve(reply) => reply.send(answer.map(|view| *view)),
            Waiting::Cancel(reply) => reply.send(answer.map(drop)),
        }
    }
}

fn application(caller: Caller, call: Reserve) -> Box<Application> {
    let Reserve { mut request, replaces, dry_run, nonce, notify } = call;
    // Room is of use only where the agent takes its owner's work. An update keeps the owner's label.
    if let Some((label, values)) = trust::required_label(&caller.user, caller.submits_as_admin()) {
        let stages = request.stages.len().max(request.constraints.len());
        request.constraints.resize_with(stages, Default::default);
        for constraints in &mut request.constraints {
            constraints.require.entry(label.clone()).or_insert_with(|| values.clone());
        }
    }
    let requester = requester(caller);
    Box::new(Application { requester, request, replaces, dry_run, nonce, notify })
}

fn requester(caller: Caller) -> Requester {
    let role = if caller.is_admin() { rota_plan::Role::Admin } else { rota_plan::Role::User };
    Requester { user: caller.user, role }
}

fn failure(denial: Denial) -> Failure {
    match denial {
        Denial::Invalid(message) => Failure::new(Code::Invalid, message),
        Denial::Refused(message) => Failure::new(Code::Refused, message),
        Denial::NotFound(message) => Failure::new(Code::NotFound, message),
        Denial::Forbidden(message) => Failure::new(Code::Forbidden, message),
        Denial::Unavailable(message) => Failure::new(Code::Unavailable, message),
    }
}
