//! The background half of an executor. It tells the pool what the session and the workers say, and
//! carries out the pool's effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rota_client::{Ask, Code, Event, Session, Submission};
use rota_protocol::{Document, Wire};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use crate::listener::{self, Listener};
use crate::messages::{Invitation, Parcel, ToWorker, WorkerId};
use crate::pool::{Effect, Input};
use crate::shared::Shared;
use crate::supervision::{Demand, Departure, Supervisor};

const TICK_PERIOD: Duration = Duration::from_millis(100);
/// The most inputs that are handled while the pool is locked once.
const INPUTS_PER_ROUND: usize = 1024;

/// Owns the session and the workers' connections.
pub(crate) struct Driver<'a> {
    shared: Arc<Shared>,
    session: &'a mut Session,
    /// The payload of [`ToWorker::Setup`].
    setup: Bytes,
    invitation: Invitation,
    connections: HashMap<WorkerId, UnboundedSender<Parcel<ToWorker>>>,
    /// For the tasks that serve the connections.
    inputs: UnboundedSender<Input>,
    /// For the supervisor.
    departures: UnboundedSender<Departure>,
    demand: watch::Sender<Demand>,
}

impl<'a> Driver<'a> {
    /// Returns when the pool has ended, or with the cause if it cannot go on.
    pub(crate) async fn run(
        shared: Arc<Shared>,
        session: &'a mut Session,
        worker: Submission,
        setup: Bytes,
        listener: Listener,
        supervisor: Supervisor,
    ) -> Result<(), String> {
        let (inputs, inbox) = mpsc::unbounded_channel();
        let (departures, unexplained) = mpsc::unbounded_channel();
        let (arrivals, arrived) = mpsc::unbounded_channel();
        let (demand, watched) = watch::channel(Demand::new(worker));
        let invitation = listener.invitation.clone();
        tokio::spawn(listener.accept(arrivals));
        tokio::spawn(supervisor.clone().explain_departures(unexplained, inputs.clone()));
        let hopeless = tokio::spawn(supervisor.watch_demand(shared.clone(), watched));

        let connections = HashMap::new();
        let mut driver =
            Self { shared, session, setup, invitation, connections, inputs, departures, demand };
        tokio::select! {
            outcome = driver.serve(inbox, arrived) => outcome,
            Ok(cause) = hopeless => Err(cause),
        }
    }

    async fn serve(
        &mut self,
        mut inbox: UnboundedReceiver<Input>,
        mut arrived: UnboundedReceiver<(WorkerId, Wire)>,
    ) -> Result<(), String> {
        let mut ticks = tokio::time::interval(TICK_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut inputs = Vec::new();
        let mut effects = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut inputs, INPUTS_PER_ROUND) => {}
                () = self.shared.pool_changed.notified() => {}
                _ = ticks.tick() => inputs.push(Input::Tick),
                Some((worker, wire)) = arrived.recv() => self.admit(worker, wire),
                event = self.session.next() => {
                    inputs.extend(self.hear_session(event.map_err(|failure| failure.message)?)?);
                }
            }
            let has_ended = {
                let now = Instant::now();
                let pool = &mut self.shared.lock().pool;
                for input in inputs.drain(..) {
                    pool.handle(now, input, &mut effects);
                }
                pool.advance(now, &mut effects);
                pool.has_ended()
            };
            self.carry_out(effects.drain(..))?;
            if has_ended {
                return Ok(());
            }
        }
    }

    /// An error is the cause for which the executor cannot go on.
    fn hear_session(&self, event: Event) -> Result<Option<Input>, String> {
        match event {
            Event::Granted(grant) => return Ok(Some(Input::Granted(grant.ask, grant.node))),
            Event::Rejected(asks, failure) if failure.code == Code::SafeMode => {
                return Ok(Some(Input::Deferred(asks)));
            }
            Event::Rejected(_, failure) => return Err(failure.message),
            Event::Exited(exit) => _ = self.departures.send(Departure::Exited(exit)),
            Event::Revoked(worker, _) => _ = self.departures.send(Departure::Revoked(worker)),
            _ => {}
        }
        Ok(None)
    }

    /// Serves a new connection, unless its worker has been given up or has one already.
    fn admit(&mut self, worker: WorkerId, wire: Wire) {
        if self.connections.contains_key(&worker) || !self.shared.lock().pool.is_starting(worker) {
            return;
        }
        let (outbox, queued) = mpsc::unbounded_channel();
        _ = outbox.send(Parcel { message: ToWorker::Setup, payload: self.setup.clone() });
        tokio::spawn(listener::serve(worker, wire, queued, self.inputs.clone()));
        self.connections.insert(worker, outbox);
    }

    fn carry_out(&mut self, effects: impl Iterator<Item = Effect>) -> Result<(), String> {
        let mut events = Vec::new();
        for effect in effects {
            match effect {
                Effect::Ask(ids) => {
                    let spec = self.demand.borrow().worker.spec.clone();
                    let ask = Ask::new(spec.shape).prefer(spec.prefer).exclude(spec.exclude);
                    let made = self.session.ask(ids.clone().map(|_| ask.clone()));
                    assert_eq!(made, ids, "the pool and the session number asks alike");
                }
                Effect::Launch(worker) => self.launch(worker)?,
                Effect::Release(worker) => {
                    self.connections.remove(&worker);
                    self.session.release([worker]);
                }
                Effect::Send(worker, parcel) => {
                    // If the connection has failed, the pool is about to hear so.
                    _ = self.connections[&worker].send(parcel);
                }
                Effect::Report(event) => events.push(event),
                Effect::Unfit { node, cause } => {
                    self.demand.send_modify(|demand| demand.rule_out(node, cause));
                }
            }
        }
        if !events.is_empty() {
            self.shared.report(events);
        }
        Ok(())
    }

    fn launch(&mut self, worker: WorkerId) -> Result<(), String> {
        self.invitation.greeting.worker = worker;
        let mut command = self.demand.borrow().worker.command.clone();
        command.input = Some(Document::new(&self.invitation).0);
        self.session.launch(worker, &command).map_err(|failure| failure.message)
    }
}
