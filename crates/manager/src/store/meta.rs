//! The record of the cluster itself.

use rota_model::Epoch;
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, failure};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::encoding::put;
use super::keys;
use super::storage::Storage;

/// The cluster's id and certificate, and the epoch of the last manager to start.
#[derive(Serialize, Deserialize)]
pub(crate) struct Meta {
    pub(crate) cluster: Uuid,
    pub(crate) epoch: Epoch,
    pub(crate) identity: Identity,
    /// A router's jobs mean nothing to a manager, nor a manager's to a router.
    #[serde(default)]
    pub(crate) is_router: bool,
}

impl Meta {
    /// That of a new cluster.
    pub(crate) fn new(is_router: bool) -> Result<Self, Failure> {
        let identity = Identity::generate()
            .map_err(|error| failure!(Unavailable, "cannot make a certificate: {error}"))?;
        Ok(Self { cluster: Uuid::new_v4(), epoch: Epoch(0), identity, is_router })
    }
}

/// Stores the next epoch, or the first of a new cluster.
pub(crate) async fn begin_epoch(storage: &Storage, is_router: bool) -> Result<Meta, Failure> {
    let mut meta = match storage.get(keys::META.to_vec()).await? {
        Some(meta) => meta,
        None => Meta::new(is_router)?,
    };
    if meta.is_router != is_router {
        let kind = if meta.is_router { "router" } else { "manager" };
        return Err(failure!(
            Refused,
            "the store is a {kind}'s; run `rota {kind}`, or use another ROTA_HOME or --etcd-prefix"
        ));
    }
    meta.epoch.0 += 1;
    storage.commit(vec![put(keys::META.to_vec(), &meta)]).await?;
    Ok(meta)
}
