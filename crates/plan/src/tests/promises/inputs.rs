//! Particular requests, each of which a plan of totals alone accepts and then misses.

use rota_model::reservation::ChangeKind;
use rota_model::{Moment, ReservationId};

use super::checker::faults;
use super::scenario::{End, Event, Job, Node, Record, Scenario, Size};
use super::world::{World, play};

fn cluster(nodes: &[Node], events: Vec<(i64, Event)>) -> Scenario {
    Scenario {
        nodes: nodes.to_vec(),
        grace: 1000,
        node_timeout: 3000,
        events,
        ..Scenario::default()
    }
}

fn due(job: Job, by_s: i64) -> Event {
    Event::Deadline { levels: vec![vec![job]], by: by_s * 1000, takes_offer: false }
}

fn endless(tasks: u64, cpus: u64) -> Event {
    Event::Submit(Job { limit: None, run: 1_000_000, ..Job::new(tasks, cpus, 1) })
}

fn faultless(scenario: &Scenario) -> Record {
    let record = play(scenario);
    assert_eq!(faults(scenario, &record), Vec::<String>::new());
    record
}

/// Only the last request is refused, with this in its message. With the deadline on offer it is kept.
#[track_caller]
fn refuses_the_last(mut scenario: Scenario, message: &str) {
    let record = faultless(&scenario);
    assert!(
        record.refusals.len() == 1 && record.refusals[0].contains(message),
        "{:?}",
        record.refusals
    );
    let Some((_, Event::Deadline { takes_offer, .. })) = scenario.events.last_mut() else {
        panic!()
    };
    *takes_offer = true;
    assert_eq!(faultless(&scenario).promises.len(), record.promises.len() + 1);
}

#[test]
fn a_small_task_that_cannot_be_preempted_spoils_a_whole_node() {
    let pinned = |node| Job { no_requeue: true, excluded_node: Some(node), ..Job::new(1, 1, 500) };
    let events = vec![
        (0, Event::Submit(pinned(0))),
        (0, Event::Submit(pinned(1))),
        (1000, due(Job::new(1, 4, 2), 9)),
    ];
    refuses_the_last(
        cluster(&[Node::with_cpus(4), Node::with_cpus(4)], events),
        "cannot be preempted",
    );
}

#[test]
fn parts_of_gpus_do_not_add_up_across_devices() {
    let mut node = Node::with_cpus(8);
    node.size.gpu_milli = 2000;
    let mut job = Job::new(3, 1, 7);
    job.size.gpu_milli = 600;
    refuses_the_last(cluster(&[node], vec![(0, due(job, 10))]), "not on the nodes");
}

#[test]
fn two_jobs_may_need_the_one_node_with_enough_memory() {
    let size = |memory_gib| Size { cpus: 4, memory_gib, ..Size::default() };
    let nodes = [8, 64].map(|memory_gib| Node { size: size(memory_gib), kind: "plain" });
    let events = [40, 20]
        .map(|memory_gib| (0, due(Job { size: size(memory_gib), ..Job::new(1, 4, 8) }, 11)));
    refuses_the_last(cluster(&nodes, events.to_vec()), "not on the nodes");
}

#[test]
fn what_two_nodes_have_left_over_is_no_room_for_a_third_job() {
    let events = vec![(0, due(Job::new(1, 2, 8), 11)); 3];
    refuses_the_last(
        cluster(&[Node::with_cpus(3), Node::with_cpus(3)], events),
        "not on the nodes",
    );
}

#[test]
fn only_the_nodes_with_the_label_count() {
    let nodes = [Node { kind: "a", ..Node::with_cpus(2) }, Node::with_cpus(14)];
    let job = Job { kind: Some("a"), ..Job::new(8, 1, 4) };
    refuses_the_last(cluster(&nodes, vec![(0, due(job, 10))]), "not on the nodes");
}

#[test]
fn the_room_for_a_later_stage_is_cleared_while_the_one_before_runs() {
    let levels = vec![vec![Job::new(1, 1, 4)], vec![Job::new(1, 4, 4)]];
    let events = vec![
        (0, endless(50, 1)),
        (1000, Event::Deadline { levels, by: 14_000, takes_offer: false }),
    ];
    let scenario = Scenario { grace: 3000, ..cluster(&[Node::with_cpus(4)], events) };
    assert_eq!(faultless(&scenario).promises.len(), 1);
}

#[test]
fn a_deadline_keeps_to_its_pools_limits() {
    let job = Job { is_in_limited_pool: true, ..Job::new(8, 1, 4) };
    let scenario = Scenario {
        pool_limits: Some((2, 1)),
        ..cluster(&[Node::with_cpus(8)], vec![(0, due(job, 10))])
    };
    refuses_the_last(scenario, "max_per_user of pool limited");
}

#[test]
fn a_deadline_with_slack_survives_the_loss_of_its_node_at_any_moment() {
    let nodes = [Node::with_cpus(1), Node::with_cpus(1)];
    let mut losses = 0;
    for node in 0..nodes.len() {
        // The task runs from 3 s to 8 s, and a loss is noticed up to 3 s later than that.
        for noticed_at in (1500..25_000).step_by(500) {
            let events = vec![
                (0, endless(9, 1)),
                (1000, due(Job::new(1, 1, 5), 26)),
                (noticed_at, Event::Lose(node)),
            ];
            let record = faultless(&cluster(&nodes, events));
            assert!(!record.promises[0].was_warned, "node {node} at {noticed_at}");
            let own = || record.attempts.iter().filter(|attempt| attempt.job == 1);
            assert!(own().next().unwrap().span.start + 5000 + 3000 + 3000 + 5000 <= 26_000);
            losses += own().filter(|attempt| attempt.end == End::Lost).count();
        }
    }
    assert!(losses >= 9, "only {losses} losses struck the task");
}

#[test]
fn a_reservation_that_has_not_begun_changes_nodes_to_admit_another() {
    let nodes = [Node { kind: "a", ..Node::with_cpus(2) }, Node::with_cpus(4)];
    let reserve = |kind| {
        (0, Event::Reserve { job: Job { kind, ..Job::new(1, 2, 9) }, window: 20_000..30_000 })
    };
    assert_eq!(
        faultless(&cluster(&nodes, vec![reserve(None), reserve(Some("a"))])).promises.len(),
        2
    );
}

#[test]
fn maintenance_moves_what_it_can_and_is_refused_for_what_it_cannot() {
    let reserve = (0, Event::Reserve { job: Job::new(1, 2, 9), window: 20_000..30_000 });
    let maintain = |node| (1000, Event::Maintenance { nodes: vec![node], span: 15_000..25_000 });
    let events = vec![(0, endless(9, 1)), reserve, maintain(0), maintain(1)];
    let record = faultless(&cluster(&[Node::with_cpus(2), Node::with_cpus(2)], events));
    assert_eq!(record.maintenance.len(), 1);
    assert!(
        record.refusals[0].starts_with("reservation 1, of user0, needs"),
        "{:?}",
        record.refusals
    );
}

#[test]
fn reservations_that_were_stored_with_no_nodes_are_placed_or_marked_at_risk() {
    // Three of these fit on one large node, and in the total of two small ones.
    let reserve = (0, Event::Reserve { job: Job::new(1, 2, 9), window: 20_000..30_000 });
    let large = cluster(&[Node::with_cpus(6)], vec![reserve; 3]);
    let mut before = World::new(&large);
    before.play_until(1000);
    let small = cluster(&[Node::with_cpus(3), Node::with_cpus(3)], Vec::new());
    let mut after = World::new(&small);
    after.store = before.store;
    after.last_id = before.last_id;
    for booking in after.store.values_mut() {
        booking.layout = None;
    }
    after.restart();
    let changes: Vec<_> = after.store.values().map(|booking| booking.last_change()).collect();
    assert_eq!(changes, [None, None, Some(ChangeKind::AtRisk)]);
    let view = |id| after.planner.get(rota_model::Timestamp(0), ReservationId(id)).unwrap().0;
    assert_eq!([view(1).nodes, view(2).nodes], [["n0"], ["n1"]]);
    assert!(view(3).is_live() && view(3).at_risk);
}

#[test]
fn estimates_and_explanations_read_the_calendar() {
    let reserve = Event::Reserve { job: Job::new(1, 4, 9), window: 20_000..30_000 };
    let pinned = Event::Submit(Job { no_requeue: true, ..Job::new(1, 1, 60) });
    let scenario = cluster(&[Node::with_cpus(4)], vec![(0, reserve), (0, pinned)]);
    let mut world = World::new(&scenario);
    world.play_until(1000);
    let now = Moment(world.now);
    let estimates = world.scheduler.estimates(now);
    assert_eq!(estimates[&world.session_of(0)], Some(Moment(20_000)));
    assert_eq!(estimates[&world.session_of(1)], Some(Moment(30_000)));
    let explanation = world.scheduler.explain(now, world.session_of(1)).unwrap();
    assert!(explanation.message.contains("would run into a reservation"), "{explanation:?}");
}
