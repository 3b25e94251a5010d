use std::sync::atomic::Ordering;
use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::reservation::{RefusalReason, ReservationRequest, ReservationState, Stage};
use rota_model::view::State;
use rota_model::{Amount, ReservationId};
use rota_protocol::Code;
use rota_protocol::calls::{CancelReservation, GetReservation, Reserve};
use tokio::time::sleep;

use super::harness::{Harness, array, with_manager};

fn reserve(rota: &Harness, cpus: u64, seconds: u64, within: u64) -> Reserve {
    let stages = vec![Stage {
        container: Amount::cpus(1),
        count: cpus,
        gang: cpus,
        duration: Duration::from_secs(seconds),
    }];
    let deadline = rota.now() + Duration::from_secs(within);
    Reserve {
        request: ReservationRequest { deadline, stages, ..Default::default() },
        ..Reserve::default()
    }
}

#[test]
fn deadlines_are_kept_on_a_full_cluster_through_restarts() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 4).await;
        rota.running(rota.submit("100000", array(50)).await, 4).await;
        let mut jobs = Vec::new();
        for within in [100, 200, 210, 300] {
            let mut spec =
                JobSpec { deadline: Some(rota.now() + Duration::from_secs(within)), ..array(3) };
            spec.shape.time_limit = Some(Duration::from_secs(40));
            jobs.push(rota.submit("39", spec).await);
        }
        for _ in 0..10 {
            sleep(Duration::from_secs(23)).await;
            rota.restart().await;
        }
        for job in jobs {
            let job = rota.ended(job).await;
            assert!(job.state == State::Succeeded && job.finished_at <= job.deadline, "{job:?}");
        }
    });
}

#[test]
fn losing_a_node_moves_a_reservation_and_a_restart_does_not() {
    with_manager("", 0, async |rota| {
        rota.add_node("a", 2).await;
        let doomed = rota.add_node("b", 2).await;
        for (cpus, seconds, within) in [(2, 500, 1000), (2, 900, 1500), (4, 100, 3000)] {
            assert!(rota.call(reserve(&rota, cpus, seconds, within)).await.accepted);
        }
        let show = async |id| rota.call(GetReservation { id: ReservationId(id) }).await.0;
        rota.restart().await;
        sleep(Duration::from_secs(60)).await;
        assert_eq!(
            [show(1).await.history, show(2).await.history, show(3).await.history],
            [[], [], []]
        );

        doomed.cut_off(Duration::from_secs(10_000));
        rota.until(async || show(3).await.state == Some(ReservationState::Dropped)).await;
        assert!(show(1).await.history.is_empty());
        assert!(show(2).await.message.unwrap().contains("the plan shrank to 2 CPUs"));
    });
}

#[test]
fn a_refused_update_leaves_the_old_version_and_says_what_would_work() {
    with_manager("reservations.users = ['ann']", 0, async |rota| {
        rota.add_node("n", 2).await;
        assert_eq!(
            rota.call_as("bob", reserve(&rota, 1, 10, 100)).await.unwrap_err().code,
            Code::Forbidden
        );
        let first = rota.call_as("ann", reserve(&rota, 2, 50, 100)).await.unwrap();
        let refused =
            rota.call(Reserve { replaces: first.id, ..reserve(&rota, 2, 200, 100) }).await;
        assert_eq!(refused.reason, Some(RefusalReason::Window));
        assert_eq!(rota.call(GetReservation { id: first.id.unwrap() }).await.0, first);

        let mut again = Reserve { replaces: first.id, ..reserve(&rota, 2, 200, 100) };
        again.request.deadline = refused.earliest_deadline.unwrap();
        assert_eq!(rota.call(again).await.user, "ann");
    });
}

#[test]
fn a_cancelled_reservation_stays_so_when_the_clock_goes_back_and_its_node_is_lost() {
    with_manager("node_timeout = '10s'", 0, async |rota| {
        let node = rota.add_node("n", 2).await;
        let id = rota.call(reserve(&rota, 2, 100, 101)).await.id.unwrap();
        sleep(Duration::from_secs(50)).await;
        rota.call(CancelReservation { id }).await;
        rota.wall_jump_ms.store(-600_000, Ordering::Relaxed);
        node.cut_off(Duration::from_secs(1000));
        sleep(Duration::from_secs(120)).await;
        let (view, _) = rota.call(GetReservation { id }).await;
        assert_eq!(view.state, Some(ReservationState::Cancelled));
    });
}

#[test]
fn a_pool_plans_within_its_share() {
    with_manager("[pools.a]\nweight = 3\n[pools.b.reservations]", 0, async |rota| {
        rota.add_node("n", 8).await;
        for (pool, cpus, accepted) in
            [(Some("b"), 3, false), (Some("b"), 2, true), (None, 7, false), (None, 6, true)]
        {
            let mut call = reserve(&rota, cpus, 10, 100);
            call.request.pool = pool.map(Into::into);
            assert_eq!(rota.call(call).await.accepted, accepted, "{cpus} CPUs in {pool:?}");
        }
    });
}
