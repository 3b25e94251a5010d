//! The pool against model workers: examples, and seeded runs through every kind of fault.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rota_model::view::Reason;

use super::{Effect, Ending, Input, Limits, Pool};
use crate::call::{CallId, Event, Function};
use crate::messages::{FromWorker, Parcel, ToWorker, WorkerId};

const LIMITS: Limits =
    Limits { max_workers: 3, idle_timeout: Duration::from_secs(5), max_crashes: 3 };
const QUICK: Duration = Duration::from_micros(10);

/// A pool, and all that its effects have brought about.
struct World {
    pool: Pool,
    now: Instant,
    function: Function,
    asks: BTreeSet<WorkerId>,
    starting: BTreeSet<WorkerId>,
    /// The calls that each ready worker has been sent.
    held: BTreeMap<WorkerId, VecDeque<CallId>>,
    stopped: BTreeSet<WorkerId>,
    ends: BTreeMap<CallId, Event>,
    unfit: Vec<String>,
}

impl World {
    fn new(limits: Limits) -> Self {
        Self {
            pool: Pool::new(limits),
            now: Instant::now(),
            function: Function::new(Bytes::new()),
            asks: BTreeSet::new(),
            starting: BTreeSet::new(),
            held: BTreeMap::new(),
            stopped: BTreeSet::new(),
            ends: BTreeMap::new(),
            unfit: Vec::new(),
        }
    }

    fn submit(&mut self, calls: impl IntoIterator<Item = CallId>) {
        for id in calls {
            self.pool.submit(id, self.function.clone(), Bytes::new());
        }
        self.settle(Vec::new());
    }

    fn hear(&mut self, input: Input) {
        let mut effects = Vec::new();
        self.pool.handle(self.now, input, &mut effects);
        self.settle(effects);
    }

    fn settle(&mut self, mut effects: Vec<Effect>) {
        self.pool.advance(self.now, &mut effects);
        for effect in effects {
            match effect {
                Effect::Ask(ids) => self.asks.extend(ids),
                Effect::Launch(id) => assert!(self.starting.insert(id)),
                Effect::Release(id) => {
                    self.asks.remove(&id);
                    self.starting.remove(&id);
                    self.held.remove(&id);
                    self.stopped.remove(&id);
                }
                Effect::Send(id, parcel) => match parcel.message {
                    ToWorker::Call(call) => self.held.get_mut(&id).unwrap().push_back(call),
                    ToWorker::Stop => {
                        assert!(self.held.remove(&id).unwrap().is_empty());
                        self.stopped.insert(id);
                    }
                    ToWorker::Setup | ToWorker::Function { .. } => {}
                },
                Effect::Report(
                    event @ (Event::Finished { call, .. }
                    | Event::Failed { call, .. }
                    | Event::Cancelled { call }),
                ) => assert!(self.ends.insert(call, event).is_none(), "call {call} ends twice"),
                Effect::Report(event) => panic!("{event:?}"),
                Effect::Unfit { cause, .. } => self.unfit.push(cause),
            }
        }
        assert!(self.taken() <= self.pool.limits.max_workers);
    }

    /// How many asks and grants the session has.
    fn taken(&self) -> usize {
        self.asks.len() + self.starting.len() + self.held.len() + self.stopped.len()
    }

    fn grant(&mut self) -> WorkerId {
        let id = self.asks.pop_first().unwrap();
        self.hear(Input::Granted(id, "n1".into()));
        id
    }

    fn ready(&mut self, id: WorkerId) -> WorkerId {
        assert!(self.starting.remove(&id));
        self.held.insert(id, VecDeque::new());
        self.hear(Input::Received(id, Parcel::empty(FromWorker::Ready)));
        id
    }

    fn start_worker(&mut self) -> WorkerId {
        let id = self.grant();
        self.ready(id)
    }

    fn finish(&mut self, id: WorkerId, took: Duration) {
        let call = self.held.get_mut(&id).unwrap().pop_front().unwrap();
        let message = FromWorker::Finished { call, has_raised: false, took };
        self.hear(Input::Received(id, Parcel::empty(message)));
    }

    fn exit(&mut self, id: WorkerId, reason: Option<Reason>) {
        self.hear(Input::Disconnected(id));
        self.hear(Input::Exited(id, Ending { reason, description: "died".to_owned() }));
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.hear(Input::Tick);
    }
}

#[test]
fn workers_are_taken_as_calls_queue_and_given_back_when_idle() {
    let mut world = World::new(LIMITS);
    world.submit(0..2);
    assert_eq!(world.asks.len(), 2);
    let worker = world.start_worker();
    world.finish(worker, QUICK);
    world.finish(worker, QUICK);
    world.wait(Duration::from_secs(1));
    assert_eq!((world.asks.len(), world.held.len()), (0, 1));
    world.wait(LIMITS.idle_timeout);
    world.exit(worker, None);
    assert_eq!(world.taken(), 0);

    world.submit(2..100);
    assert_eq!(world.asks.len(), LIMITS.max_workers);
}

#[test]
fn only_short_calls_are_sent_ahead() {
    let mut world = World::new(LIMITS);
    world.submit(0..1000);
    let worker = world.start_worker();
    world.finish(worker, Duration::from_secs(1));
    assert_eq!(world.held[&worker].len(), 1);
    for _ in 0..50 {
        world.finish(worker, QUICK);
    }
    assert_eq!(world.held[&worker].len(), 51);
}

#[test]
fn a_limit_fails_a_call_at_once_only_on_a_new_worker() {
    for reason in [Reason::OutOfMemory, Reason::TimeLimit] {
        let mut world = World::new(LIMITS);
        world.submit(0..2);
        let used = world.start_worker();
        world.finish(used, Duration::from_secs(1));
        world.exit(used, Some(reason));
        assert!(!world.ends.contains_key(&1));
        let new = world.start_worker();
        world.exit(new, Some(reason));
        assert!(matches!(world.ends[&1], Event::Failed { .. }));
    }
}

#[test]
fn a_node_on_which_workers_cannot_start_is_ruled_out() {
    let mut world = World::new(LIMITS);
    world.submit(0..1);
    for _ in 0..3 {
        assert!(world.unfit.is_empty());
        let worker = world.grant();
        world.exit(worker, Some(Reason::ExitCode));
    }
    assert_eq!(world.unfit, ["no worker can start on n1: the last died"]);
    assert!(world.ends.is_empty());
}

#[test]
fn a_worker_whose_exit_is_never_heard_of_is_given_up() {
    let mut world = World::new(LIMITS);
    world.submit(0..1);
    let lost = world.start_worker();
    world.hear(Input::Disconnected(lost));
    world.wait(Duration::from_secs(60));
    let next = world.start_worker();
    assert_eq!(world.held, [(next, [0].into())].into());
}

#[test]
fn each_call_ends_once_and_only_those_that_kill_workers_fail() {
    const CALLS: CallId = 400;
    let kills = |call: CallId| call % 97 == 5;
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new(Limits { max_workers: rng.usize(1..5), ..LIMITS });
        let mut submitted = 0;
        let mut cancelled = BTreeSet::new();
        let cancels_at_the_end = seed % 4 == 0;
        for step in 0.. {
            assert!(step < 1_000_000, "seed {seed} does not end");
            if world.pool.has_ended() {
                break;
            }
            let busy = world.held.iter().filter(|(_, calls)| !calls.is_empty());
            let busy = rng.choice(Vec::from_iter(busy.map(|(&id, calls)| (id, calls[0]))));
            match (rng.u32(..100), busy) {
                (0..4, _) if submitted < CALLS => {
                    let end = CALLS.min(submitted + rng.u64(1..60));
                    world.submit(submitted..end);
                    submitted = end;
                }
                (0..4, _) => {
                    world.pool.close(cancels_at_the_end);
                    world.settle(Vec::new());
                }
                (4..10, _) if !world.asks.is_empty() => _ = world.grant(),
                (10..16, _) if !world.starting.is_empty() => {
                    world.ready(*world.starting.first().unwrap());
                }
                (16..20, _) if !world.stopped.is_empty() => {
                    world.exit(*world.stopped.first().unwrap(), None);
                }
                (20..23, _) => world.wait(Duration::from_millis(rng.u64(..3000))),
                (23..26, _) => {
                    let call = rng.u64(..CALLS);
                    cancelled.extend(world.pool.cancel(call).then_some(call));
                }
                (26, Some((id, _))) => world.hear(Input::Revoked(id)),
                (27, Some((id, _))) => world.exit(id, Some(Reason::NodeLost)),
                (28, Some((id, _))) => {
                    for call in world.held.get_mut(&id).unwrap().split_off(1) {
                        world.hear(Input::Received(id, Parcel::empty(FromWorker::Returned(call))));
                    }
                }
                (29, _) => {
                    let asks = std::mem::take(&mut world.asks);
                    world.hear(Input::Deferred(asks.into_iter().collect()));
                }
                (_, Some((id, call))) if kills(call) => world.exit(id, Some(Reason::Signal)),
                (_, Some((id, _))) => world.finish(id, QUICK),
                (_, None) => {}
            }
        }
        assert_eq!((world.taken(), world.pool.waiting_bytes()), (0, 0), "seed {seed}");
        for call in 0..CALLS {
            let is_right = match world.ends.get(&call) {
                None => cancelled.contains(&call),
                Some(_) if cancelled.contains(&call) => false,
                Some(Event::Cancelled { .. }) => cancels_at_the_end,
                Some(Event::Failed { .. }) => kills(call),
                Some(_) => !kills(call),
            };
            assert!(is_right, "seed {seed}, call {call}: {:?}", world.ends.get(&call));
        }
    }
}
