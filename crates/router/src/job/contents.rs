//! Reading what a routed job's tasks run.

use rota_federation::job::{Contents, ContentsRead};
use rota_lifecycle::job::{Job, PayloadRead};
use rota_manager::store::Storage;

pub(super) fn read(storage: &Storage, job: &Job) -> impl Future<Output = ContentsRead> + use<> {
    let payload = storage.payload(job);
    let storage = storage.clone();
    let snapshot_id = job.record.snapshot;
    async move {
        let payload = match payload.await {
            PayloadRead::Read(payload) => payload,
            PayloadRead::Unavailable => return ContentsRead::Unavailable,
            PayloadRead::Lost(cause) => return ContentsRead::Lost(cause),
        };
        let Some(id) = snapshot_id else {
            return ContentsRead::Read(Contents { payload, snapshot: None });
        };
        match storage.blob(id).await {
            Ok(Ok(snapshot)) => ContentsRead::Read(Contents { payload, snapshot: Some(snapshot) }),
            Ok(Err(loss)) => ContentsRead::Lost(loss.message),
            Err(_) => ContentsRead::Unavailable,
        }
    }
}
