//! Callers that go away before their answer.

use std::time::Duration;

use futures_util::FutureExt;
use rota_model::job::JobSpec;
use rota_model::view::State;
use rota_protocol::Code;
use rota_protocol::calls::{SetSafeMode, Shutdown};
use tokio::time::sleep;

use super::harness::{ADMIN, with_manager};

#[test]
fn a_shutdown_runs_to_its_end_when_its_caller_leaves() {
    for rounds in 0..20 {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 1).await;
            let job = rota.submit("1000", JobSpec::default()).await;
            rota.running(job, 1).await;
            rota.call_and_leave(Shutdown { kill: true }, rounds).await;
            sleep(Duration::from_secs(1)).await;
            assert!(rota.manager().stopped().now_or_never().is_some(), "after {rounds} rounds");
            assert_eq!(rota.job(job).await.state, State::Cancelled);
        });
    }
}

#[test]
fn a_refused_shutdown_leaves_the_mode_as_it_was() {
    for rounds in 0..20 {
        with_manager("", 0, async |rota| {
            rota.add_node("n", 1).await;
            rota.running(rota.submit("1000", JobSpec::default()).await, 1).await;
            rota.call_and_leave(Shutdown { kill: false }, rounds).await;
            sleep(Duration::from_secs(1)).await;
            assert!(!rota.status().await.safe_mode, "after {rounds} rounds");

            rota.call_and_leave(SetSafeMode { on: true }, rounds).await;
            let refusal = rota.call_as(ADMIN, Shutdown { kill: false }).await.unwrap_err();
            assert_eq!(refusal.code, Code::Refused);
            assert!(rota.status().await.safe_mode, "after {rounds} rounds");
        });
    }
}
