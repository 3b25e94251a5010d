use std::time::Duration;

use rota_model::JobId;
use rota_model::ask::{Ask, RevokeReason, Shape};
use rota_model::job::{Command, JobSpec};
use rota_model::view::Reason;
use rota_protocol::calls::SetSafeMode;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Failure};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::harness::{ADMIN, Harness, with_manager};
use crate::FrameworkLink;

type Attached = (FrameworkLink, UnboundedReceiver<ToFramework>);

async fn attach(
    rota: &Harness,
    start: Option<Start>,
    holding: &[u64],
) -> Result<Attached, Failure> {
    let attach = Attach { start, holding: holding.to_vec(), ..Attach::default() };
    rota.manager().frameworks().attach(&rota.manager().caller(ADMIN.into()), attach).await
}

fn two_asks(time_limit: Option<Duration>) -> FromFramework {
    let shape = Shape { time_limit, ..JobSpec::default().shape };
    let ask = |id| Ask { id, shape: 0, preferred: 0, places: Default::default() };
    FromFramework::Ask {
        shapes: Document::new(&vec![shape]),
        places: Vec::new(),
        asks: vec![ask(0), ask(1)],
    }
}

/// Holds grants 0 and 1, and runs `script` on the first.
pub(super) async fn busy_session(
    rota: &Harness,
    script: &str,
    time_limit: Option<Duration>,
) -> Attached {
    let (link, mut pushes) = attach(rota, Some(Start::default()), &[]).await.unwrap();
    assert!(matches!(pushes.recv().await, Some(ToFramework::Attached { .. })));
    link.deliver(two_asks(time_limit));
    assert!(matches!(pushes.recv().await, Some(ToFramework::Granted(grants)) if grants.len() == 2));
    let command = Document::new(&Command { argv: vec![script.into()], ..Command::default() });
    link.deliver(FromFramework::Launch { ask: 0, step: 0, command });
    rota.until(async || rota.launches().len() == 1).await;
    (link, pushes)
}

#[test]
fn a_silent_session_expires_and_frees_everything() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 2).await;
        let (_link, mut pushes) = busy_session(&rota, "100000", None).await;
        assert!(
            matches!(pushes.recv().await, Some(ToFramework::Closed(Some(failure))) if failure.code == Code::InvalidHandle)
        );
        assert_eq!(rota.job(JobId(1)).await.reason, Some(Reason::SessionTimeout));
        rota.until(async || node.held() == 0 && rota.nodes().await[0].used.cpus.0 == 0).await;
        assert_eq!(attach(&rota, None, &[]).await.err().unwrap().code, Code::InvalidHandle);
        rota.call(SetSafeMode { on: true }).await;
        assert_eq!(
            attach(&rota, Some(Start::default()), &[]).await.err().unwrap().code,
            Code::SafeMode
        );
    });
}

#[test]
fn a_restart_keeps_the_grants_in_use_and_revokes_the_rest() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        busy_session(&rota, "20", None).await;
        rota.restart().await;
        rota.until(async || !rota.status().await.recovering).await;
        let (_link, mut pushes) = attach(&rota, None, &[0, 1]).await.unwrap();
        assert!(
            matches!(pushes.recv().await, Some(ToFramework::Attached { kept, .. }) if kept == [0])
        );
        assert!(
            matches!(pushes.recv().await, Some(ToFramework::Exited { ask: 0, exit, .. }) if exit.read().unwrap().succeeded())
        );
    });
}

#[test]
fn a_lost_node_revokes_its_grants() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 2).await;
        let (_link, mut pushes) = busy_session(&rota, "100000", None).await;
        node.cut_off(Duration::from_secs(1000));
        let mut revoked = std::collections::BTreeSet::new();
        while let Some(ToFramework::Revoked(asks)) = pushes.recv().await {
            revoked.extend(
                asks.into_iter()
                    .filter(|&(_, why)| why == RevokeReason::NodeLost)
                    .map(|(ask, _)| ask),
            );
        }
        assert_eq!(revoked, [0, 1].into());
    });
}

/// What the session hears, apart from heartbeats, until both of its grants have been revoked.
async fn hear_until_revoked(pushes: &mut UnboundedReceiver<ToFramework>) -> Vec<String> {
    let mut heard = Vec::new();
    while heard.iter().filter(|line: &&String| line.ends_with("revoked")).count() < 2 {
        match pushes.recv().await.unwrap() {
            ToFramework::Revoked(asks) => {
                heard.extend(asks.iter().map(|(ask, _)| format!("{ask} revoked")))
            }
            ToFramework::Exited { ask, exit, .. } => {
                heard.push(format!("{ask} {}", exit.read().unwrap().reason().unwrap()));
            }
            other => panic!("{other:?}"),
        }
    }
    heard
}

#[test]
fn a_grant_is_taken_back_at_its_time_limit_whether_or_not_it_runs_anything() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let began = Instant::now();
        let (link, mut pushes) = busy_session(&rota, "6", Some(Duration::from_secs(10))).await;
        assert!(matches!(pushes.recv().await, Some(ToFramework::Exited { ask: 0, .. })));
        // A second command has only what is left of the grant's limit.
        let command = Document::new(&Command { argv: vec!["6".into()], ..Command::default() });
        link.deliver(FromFramework::Launch { ask: 0, step: 1, command });

        let mut heard = hear_until_revoked(&mut pushes).await;
        heard.retain(|line| line != "1 revoked");
        assert_eq!(heard, ["0 time-limit", "0 revoked"]);
        assert_eq!(began.elapsed().as_secs(), 10);
        rota.until(async || rota.nodes().await[0].used.cpus.0 == 0).await;
    });
}

#[test]
fn a_grants_time_limit_outlasts_a_restart() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let began = Instant::now();
        busy_session(&rota, "1", Some(Duration::from_secs(10))).await;
        rota.restart().await;
        sleep(Duration::from_secs(3)).await;
        let (_link, mut pushes) = attach(&rota, None, &[0]).await.unwrap();
        while !matches!(pushes.recv().await.unwrap(), ToFramework::Revoked(_)) {}
        assert_eq!(began.elapsed().as_secs(), 10);
    });
}

#[test]
fn a_pools_max_time_binds_a_framework() {
    with_manager("[pools.default]\nmax_time = '5s'", 0, async |rota| {
        rota.add_node("n", 2).await;
        let began = Instant::now();
        let (link, mut pushes) = busy_session(&rota, "100", None).await;
        hear_until_revoked(&mut pushes).await;
        assert_eq!(began.elapsed().as_secs(), 5);

        link.deliver(two_asks(Some(Duration::from_secs(6))));
        let Some(ToFramework::Rejected(_, refusal)) = pushes.recv().await else {
            panic!("it was taken")
        };
        assert!(refusal.message.contains("above the 5s that pool default allows"), "{refusal}");
    });
}

#[test]
fn a_command_that_would_not_fit_in_a_frame_never_reaches_its_node() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 2).await;
        let (link, mut pushes) = busy_session(&rota, "100000", None).await;
        let command = Document::from_bytes(vec![0; rota_model::limits::FRAME_BYTES - 100].into());
        link.deliver(FromFramework::Launch { ask: 1, step: 0, command });
        let Some(ToFramework::Exited { ask: 1, exit, .. }) = pushes.recv().await else {
            panic!("no exit")
        };
        assert_eq!(exit.read().unwrap().reason(), Some(Reason::LaunchFailed));
        assert_eq!(rota.launches().len(), 1);
    });
}
