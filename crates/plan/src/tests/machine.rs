//! The planner under failed commits, restarts and a cluster that shrinks and grows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rota_model::config::Config;
use rota_model::job::Command;
use rota_model::node::NodeSpec;
use rota_model::reservation::{ChangeKind, ReservationRequest, ReservationView};
use rota_model::{Amount, Moment, ReservationId, Timestamp};
use rota_scheduler::Scheduler;

use super::requests::{random_request, request, stage};
use crate::{Application, Booking, Denial, Effect, Input, Planner, Requester, Role, Survey};

const NODE: Amount = Amount::cpus(4).with_memory_mib(400);
const MOST_NODES: u64 = 3;

/// A planner with a store in memory.
struct Driver {
    config: Arc<Config>,
    planner: Planner,
    now: Timestamp,
    scheduler: Scheduler,
    commits_fail: bool,
    last_id: ReservationId,
    store: BTreeMap<ReservationId, Booking>,
    events: Vec<&'static str>,
}

impl Driver {
    fn new(nodes: u64) -> Self {
        let config = "reservations = { users = ['*'], window = '30s' }";
        let config = Arc::new(config.parse::<Config>().unwrap());
        let mut driver = Self {
            scheduler: Scheduler::new(&config),
            planner: Planner::new(config.clone(), ReservationId(0), []),
            config,
            now: Timestamp(0),
            commits_fail: false,
            last_id: ReservationId(0),
            store: BTreeMap::new(),
            events: Vec::new(),
        };
        driver.set_nodes(nodes);
        driver
    }

    fn set_nodes(&mut self, count: u64) {
        for index in 0..MOST_NODES {
            let spec = NodeSpec {
                name: format!("n{index}").into(),
                resources: NODE.into(),
                ..NodeSpec::default()
            };
            let node = self.scheduler.put_node(&spec);
            self.scheduler.set_in_service(node, index < count);
        }
    }

    fn send(&mut self, input: Input) -> Option<Result<Box<ReservationView>, Denial>> {
        let effects = self.planner.handle(self.now, input);
        self.carry_out(effects)
    }

    fn carry_out(&mut self, effects: Vec<Effect>) -> Option<Result<Box<ReservationView>, Denial>> {
        self.planner.check_invariants();
        self.scheduler.check_invariants();
        let mut answer = None;
        for effect in effects {
            match effect {
                Effect::Survey(request) => {
                    let cluster = self.scheduler.survey(Moment(self.now.0), request);
                    return self.send(Input::Surveyed(Ok(Survey { cluster, is_partial: false })));
                }
                Effect::Propose(proposal) => {
                    let is_taken =
                        proposal.apply(&mut self.scheduler, Moment(self.now.0), self.now);
                    return self.send(Input::Proposed(Ok(is_taken)));
                }
                Effect::Commit { .. } if self.commits_fail => {
                    return self.send(Input::Committed(Err(Denial::Unavailable("full".into()))));
                }
                Effect::Commit { last_id, bookings } => {
                    self.last_id = last_id;
                    self.store.extend(bookings);
                    return self.send(Input::Committed(Ok(())));
                }
                Effect::Persist(bookings) => {
                    self.store.extend(bookings);
                    return self.send(Input::Persisted);
                }
                Effect::Delete(ids) => self.store.retain(|id, _| !ids.contains(id)),
                Effect::Notify(notice) => {
                    let stored = &self.store[&notice.view.id.unwrap()];
                    assert!(stored.history.starts_with(&notice.view.history), "told before stored");
                    self.events.push(notice.event);
                }
                Effect::Answer(given) => answer = Some(given),
                Effect::Update(update) => {
                    update.apply(&mut self.scheduler, Moment(self.now.0), self.now)
                }
                Effect::Warn(..) => {}
            }
        }
        answer
    }

    fn reserve(&mut self, application: Application) -> Result<Box<ReservationView>, Denial> {
        self.send(Input::Reserve(Box::new(application))).expect("every request is answered")
    }

    fn restart(&mut self) {
        self.planner = Planner::new(self.config.clone(), self.last_id, self.store.clone());
        let effects = self.planner.start(self.now);
        self.carry_out(effects);
    }

    fn views(&self) -> Vec<ReservationView> {
        self.planner.list(self.now, None, true).collect()
    }
}

fn user(name: &str) -> Requester {
    Requester { user: name.into(), role: Role::User }
}

fn with_hook(request: ReservationRequest) -> Application {
    Application { notify: Some(Command::default()), ..Application::new(user("ann"), request) }
}

#[test]
fn the_planner_always_shows_what_is_stored() {
    let mut events = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut driver = Driver::new(MOST_NODES);
        for _ in 0..80 {
            driver.now.0 += rng.i64(0..3000);
            driver.commits_fail = rng.u8(..8) == 0;
            let some_id = ReservationId(rng.u64(1..=driver.last_id.0 + 1));
            match rng.u8(..12) {
                0..6 => {
                    let mut application = with_hook(random_request(&mut rng, driver.now.0 / 1000));
                    application.replaces = (rng.u8(..4) == 0).then_some(some_id);
                    if let Ok(view) = driver.reserve(application) {
                        assert!(!(view.accepted && driver.commits_fail), "seed {seed}");
                    }
                }
                6 => assert!(driver.send(Input::Cancel(user("ann"), some_id)).is_some()),
                7 => assert!(driver.send(Input::GiveBack(some_id)).is_none()),
                8 => assert!(driver.send(Input::Reconfigured(driver.config.clone())).is_none()),
                9 => driver.restart(),
                _ => {
                    driver.set_nodes(rng.u64(1..=MOST_NODES));
                    driver.send(Input::Tick);
                }
            }
            let stored =
                driver.store.iter().map(|(&id, booking)| booking.view(Some(id), driver.now));
            assert_eq!(driver.views(), stored.collect::<Vec<_>>(), "seed {seed}");
        }
        events += driver.events.len();
    }
    assert!(events > 100, "only {events} changes were reported");
}

#[test]
fn a_repeated_application_books_once() {
    let mut driver = Driver::new(1);
    let mut application = with_hook(request(0..100, &[stage(1, 1, 10)]));
    application.nonce = Some(uuid::Uuid::from_u128(1));
    let first = driver.reserve(application.clone());
    driver.restart();
    assert_eq!(driver.reserve(application), first);
    assert_eq!(driver.store.len(), 1);
}

#[test]
fn only_its_owner_cancels_a_reservation() {
    let mut driver = Driver::new(1);
    let id = driver.reserve(with_hook(request(0..100, &[stage(1, 1, 10)]))).unwrap().id.unwrap();
    let answer = driver.send(Input::Cancel(user("bob"), id));
    assert!(matches!(answer, Some(Err(Denial::Forbidden(_)))), "{answer:?}");
    driver.send(Input::Cancel(user("ann"), id));
    assert_eq!(driver.store[&id].last_change(), Some(ChangeKind::Closed));
}

#[test]
fn a_drop_is_reported_again_after_a_restart() {
    let mut driver = Driver::new(2);
    assert!(driver.reserve(with_hook(request(0..10, &[stage(4, 2, 10)]))).unwrap().accepted);
    driver.set_nodes(1);
    driver.send(Input::Tick);
    driver.restart();
    assert_eq!(driver.events, ["reservation-dropped", "reservation-dropped"]);
}

#[test]
fn one_that_repeats_is_planned_again_in_the_window_of_its_last_update() {
    const DAY_S: i64 = 24 * 60 * 60;
    let daily = |deadline_s: i64| {
        let period = Some(Duration::from_secs(DAY_S as u64));
        with_hook(ReservationRequest { period, ..request(0..deadline_s, &[stage(1, 1, 10)]) })
    };
    let mut driver = Driver::new(1);
    let id = driver.reserve(daily(100)).unwrap().id.unwrap();
    let updated_s = 3 * DAY_S + 5000;
    driver.now = Timestamp(updated_s * 1000);
    let update = Application { replaces: Some(id), ..daily(updated_s + 100) };
    assert!(driver.reserve(update).unwrap().accepted);

    let reservation = &driver.store[&id].reservation;
    assert_eq!(reservation.accepted_at, Timestamp(0));
    let next = reservation.what_remains(driver.now.0 + 1, &[]).unwrap();
    assert_eq!(next.arrival, Timestamp((updated_s + DAY_S) * 1000));
    assert_eq!(next.deadline, Timestamp((updated_s + DAY_S + 100) * 1000));
}
