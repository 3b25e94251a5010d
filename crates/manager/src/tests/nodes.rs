use std::sync::atomic::Ordering;
use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::view::{NodeState, Reason, State};
use rota_protocol::Code;
use rota_protocol::agent::Report;
use rota_protocol::calls::{ChangeNode, NodeChange};
use tokio::time::sleep;

use super::harness::{array, with_manager};

#[test]
fn a_node_that_returns_late_has_its_stale_attempts_killed_and_ignored() {
    with_manager("", 0, async |rota| {
        let away = rota.add_node("away", 2).await;
        let job = rota.submit("200 7 0", JobSpec::default()).await;
        let fragile = rota.submit("200", JobSpec { no_requeue: true, ..JobSpec::default() }).await;
        rota.running(fragile, 1).await;
        rota.add_node("spare", 1).await;
        away.cut_off(Duration::from_secs(100));
        assert_eq!(rota.ended(fragile).await.reason, Some(Reason::NodeLost));
        assert_eq!(rota.nodes().await[0].state, NodeState::Lost);
        rota.until(async || away.held() == 0).await;
        assert_eq!(rota.ended(job).await.state, State::Succeeded);
        assert_eq!(rota.tasks(job).await[0].node.as_deref(), Some("spare"));
    });
}

#[test]
fn a_short_partition_a_paused_manager_and_a_jumping_clock_lose_no_node() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 1).await;
        let job = rota.submit("3000", JobSpec::default()).await;
        rota.running(job, 1).await;
        node.cut_off(Duration::from_millis(29_900));
        sleep(Duration::from_secs(40)).await;
        tokio::time::advance(Duration::from_secs(600)).await;
        for jump in [86_400_000, -86_400_000] {
            rota.wall_jump_ms.store(jump, Ordering::Relaxed);
            sleep(Duration::from_secs(60)).await;
        }
        assert_eq!((rota.ended(job).await.state, rota.launches().len()), (State::Succeeded, 1));
    });
}

#[test]
fn after_a_restart_a_node_gets_work_without_waiting_for_the_others() {
    with_manager("", 0, async |rota| {
        rota.add_node("here", 1).await;
        let away = rota.add_node("away", 1).await;
        away.cut_off(Duration::from_secs(1000));
        rota.restart().await;
        rota.ended(rota.submit("1", JobSpec::default()).await).await;
        assert!(rota.status().await.recovering);
    });
}

#[test]
fn a_node_that_fails_every_launch_is_taken_out_and_the_job_goes_on() {
    with_manager("", 0, async |rota| {
        rota.add_node("bad", 1).await.fails_launches.set(true);
        rota.add_node("good", 1).await;
        assert_eq!(rota.ended(rota.submit("1", array(10)).await).await.state, State::Succeeded);
        let bad = rota.nodes().await.remove(0);
        assert_eq!(bad.state, NodeState::Draining);
        assert!(bad.reason.unwrap().contains("cannot fork"));
    });
}

#[test]
fn a_drained_node_finishes_its_work_and_a_banned_one_loses_it() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 1).await;
        let change = async |change| rota.call(ChangeNode { node: "n".into(), change }).await;
        let job = rota.submit("50", array(2)).await;
        rota.running(job, 1).await;
        change(NodeChange::Drain { reason: None }).await;
        rota.restart().await;
        sleep(Duration::from_secs(200)).await;
        assert_eq!(
            (rota.job(job).await.tasks.succeeded, rota.job(job).await.reason),
            (1, Some(Reason::NoNodeFits))
        );

        change(NodeChange::Resume).await;
        rota.running(job, 1).await;
        change(NodeChange::Ban { reason: None }).await;
        assert_eq!(node.running(), 0, "the ban is answered once its tasks are dead");
        rota.running(job, 0).await;
        change(NodeChange::Resume).await;
        rota.ended(job).await;
        assert_eq!(rota.tasks(job).await[1].attempt, 2);
    });
}

#[test]
fn a_second_agent_of_one_name_and_a_disallowed_one_are_refused() {
    with_manager("nodes.deny = ['evil']", 0, async |rota| {
        rota.add_node("n", 1).await;
        for (name, code) in
            [("n", Code::Refused), ("evil", Code::Forbidden), ("a b", Code::Invalid)]
        {
            let report = Report { agent: uuid::Uuid::new_v4(), ..Report::default() };
            assert_eq!(
                rota.manager().join_agent(name.into(), report).await.err().unwrap().code,
                code
            );
        }
    });
}

#[test]
fn a_node_that_is_banned_while_away_has_its_tasks_killed_when_it_returns() {
    with_manager("", 0, async |rota| {
        let away = rota.add_node("away", 1).await;
        let job = rota.submit("3000", JobSpec::default()).await;
        rota.running(job, 1).await;
        away.cut_off(Duration::from_secs(5));
        rota.call(ChangeNode { node: "away".into(), change: NodeChange::Ban { reason: None } })
            .await;
        assert_eq!(away.running(), 1);
        sleep(Duration::from_secs(6)).await;
        assert_eq!(away.running(), 0);
        assert_eq!(rota.nodes().await[0].state, NodeState::Banned);
    });
}
