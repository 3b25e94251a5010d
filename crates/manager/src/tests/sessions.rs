use rota_model::JobId;
use rota_model::ask::{Ask, RevokeReason};
use rota_model::job::{Command, JobSpec};
use rota_model::view::Reason;
use rota_protocol::calls::SetSafeMode;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Failure};
use tokio::sync::mpsc::UnboundedReceiver;

use super::harness::{ADMIN, Harness, with_manager};
use crate::FrameworkLink;

type Attached = (FrameworkLink, UnboundedReceiver<ToFramework>);

async fn attach(
    rota: &Harness,
    start: Option<Start>,
    holding: &[u64],
) -> Result<Attached, Failure> {
    let attach = Attach { start, holding: holding.to_vec(), ..Attach::default() };
    FrameworkLink::attach(&rota.cluster(), rota.cluster().caller(ADMIN.into()), attach).await
}

/// Holds grants 0 and 1, and runs `script` on the first.
async fn busy_session(rota: &Harness, script: &str) -> Attached {
    let (link, mut pushes) = attach(rota, Some(Start::default()), &[]).await.unwrap();
    assert!(matches!(pushes.recv().await, Some(ToFramework::Attached { .. })));
    let asks =
        (0..2).map(|id| Ask { id, shape: 0, preferred: 0, places: Default::default() }).collect();
    link.deliver(FromFramework::Ask {
        shapes: Document::new(&vec![JobSpec::default().shape]),
        places: Vec::new(),
        asks,
    });
    assert!(matches!(pushes.recv().await, Some(ToFramework::Granted(grants)) if grants.len() == 2));
    let command = Document::new(&Command { argv: vec![script.into()], ..Command::default() });
    link.deliver(FromFramework::Launch { ask: 0, step: 0, command });
    rota.until(async || rota.launches.borrow().len() == 1).await;
    (link, pushes)
}

#[test]
fn a_silent_session_expires_and_frees_everything() {
    with_manager("", 0, async |rota| {
        let node = rota.add_node("n", 2).await;
        let (_link, mut pushes) = busy_session(&rota, "100000").await;
        assert!(
            matches!(pushes.recv().await, Some(ToFramework::Closed(Some(it))) if it.code == Code::InvalidHandle)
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
        busy_session(&rota, "20").await;
        rota.restart().await;
        rota.until(async || !rota.cluster().mode().recovering).await;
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
        let (_link, mut pushes) = busy_session(&rota, "100000").await;
        node.cut_off(std::time::Duration::from_secs(1000));
        let mut revoked = std::collections::BTreeSet::new();
        while let Some(ToFramework::Revoked(asks)) = pushes.recv().await {
            revoked.extend(
                asks.into_iter().filter(|it| it.1 == RevokeReason::NodeLost).map(|it| it.0),
            );
        }
        assert_eq!(revoked, [0, 1].into());
    });
}
