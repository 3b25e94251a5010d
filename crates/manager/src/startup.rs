//! Starting is the same as recovering: read the store, begin a new epoch, and start the actors.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context};
use rota_model::config::Config;
use rota_model::{Epoch, JobId, Name, ReservationId};
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, failure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use uuid::Uuid;

use crate::access::AccessActor;
use crate::cluster::Mode;
use crate::directory::DirectoryActor;
use crate::fleet::FleetActor;
use crate::jobs::JobsActor;
use crate::notifier::NotifierActor;
use crate::planner::ReservationPlanActor;
use crate::records::{JobRecord, Meta, Progress, keys};
use crate::scheduler::SchedulerActor;
use crate::schedules::ScheduleActor;
use crate::session::Backlog;
use crate::storage::{Storage, put};
use crate::{Clock, Cluster, Disk};

pub struct Setup {
    pub disk: Disk,
    pub clock: Clock,
    pub config: Config,
    /// What `rota config reload` reads.
    pub config_file: Option<PathBuf>,
    /// The account that the manager runs as, which is an admin.
    pub owner: Name,
    /// Where tickets say that the manager is.
    pub addresses: Vec<String>,
    pub web_url: Option<String>,
    pub has_standbys: bool,
    /// Where planning runs, so that it never delays a grant. With none, it runs here.
    pub planning: Option<actix::ArbiterHandle>,
}

impl Setup {
    /// A lone manager on this thread, with the default configuration and no address.
    pub fn new(disk: Disk, owner: Name) -> Self {
        let (config, config_file, addresses, web_url, has_standbys, planning) = Default::default();
        Self {
            disk,
            clock: Clock::system(),
            config,
            config_file,
            owner,
            addresses,
            web_url,
            has_standbys,
            planning,
        }
    }
}

/// Must be called within a `LocalSet`, on which the actors then run.
pub async fn start(setup: Setup) -> Result<Arc<Cluster>, Failure> {
    let Setup {
        disk,
        clock,
        config,
        config_file,
        owner,
        addresses,
        web_url,
        has_standbys,
        planning,
    } = setup;
    let metrics = crate::metrics::Metrics::default();
    let storage = Storage::start(disk, metrics.commit.clone());
    if let Some((_, reason)) =
        storage.scan(rota_store::RETIRED.to_vec(), Vec::new(), 1).await?.pop()
    {
        return Err(failure!(
            Refused,
            "the store cannot be used: {}",
            String::from_utf8_lossy(&reason)
        ));
    }
    let safe = storage.get(keys::SAFE_MODE.to_vec()).await?.unwrap_or(false);
    let last_job = storage.get(keys::LAST_JOB.to_vec()).await?.unwrap_or_default();
    let (nodes, credentials) =
        (all(&storage, keys::NODES).await?, all(&storage, keys::CREDENTIALS).await?);
    let stored_jobs = read_jobs(&storage).await?;
    let last_reservation = storage.get(keys::LAST_RESERVATION.to_vec()).await?.unwrap_or_default();
    let mut bookings = Vec::new();
    storage
        .each(keys::RESERVATIONS, &[], |key, it| {
            bookings.push((ReservationId(keys::id_in(key)), it))
        })
        .await?;
    let last_schedule = storage.get(keys::LAST_SCHEDULE.to_vec()).await?.unwrap_or_default();
    let stored_schedules = all(&storage, keys::SCHEDULES).await?;
    let Meta { cluster: id, epoch, identity, .. } =
        begin_epoch(&storage, !config.members.is_empty()).await?;

    let (scheduler, fleet, jobs, access) =
        (Context::new(), Context::new(), Context::new(), Context::new());
    let (notifier, schedules) = (Context::new(), Context::new());
    let cluster = Arc::new(Cluster {
        id,
        epoch,
        identity,
        owner,
        addresses: watch::Sender::new(addresses),
        has_standbys,
        web_url,
        started_at: clock.wall(),
        clock,
        metrics,
        config_file,
        config: watch::Sender::new(Arc::new(config)),
        mode: watch::Sender::new(Mode { safe, recovering: true, stopping: false }),
        seats: Default::default(),
        turns: Default::default(),
        storage,
        scheduler: scheduler.address(),
        fleet: fleet.address(),
        jobs: jobs.address(),
        directory: DirectoryActor::new(epoch).start(),
        access: access.address(),
        notifier: notifier.address(),
        schedules: schedules.address(),
        planner: std::sync::OnceLock::new(),
        federation: std::sync::OnceLock::new(),
    });
    let planner = ReservationPlanActor::new(cluster.clone(), last_reservation, bookings);
    cluster.planner.get_or_init(|| match planning {
        Some(arbiter) => ReservationPlanActor::start_in_arbiter(&arbiter, |_| planner),
        None => planner.start(),
    });
    let federation = crate::federation::Federation::start(&cluster).await?;
    cluster.federation.get_or_init(|| federation);
    scheduler.run(SchedulerActor::new(cluster.clone()));
    access.run(AccessActor::new(cluster.clone(), credentials));
    let mut registry = JobsActor::new(cluster.clone(), last_job);
    for (id, record, progress, backlog) in stored_jobs {
        registry.load(id, record, progress, backlog);
    }
    jobs.run(registry);
    fleet.run(FleetActor::new(cluster.clone(), nodes));
    notifier.run(NotifierActor(cluster.clone()));
    schedules.run(ScheduleActor::new(cluster.clone(), last_schedule, stored_schedules));
    tracing::info!(%epoch, "the manager has started");
    Ok(cluster)
}

async fn begin_epoch(storage: &Storage, is_router: bool) -> Result<Meta, Failure> {
    let mut meta = match storage.get(keys::META.to_vec()).await? {
        Some(meta) => meta,
        None => {
            let identity = Identity::generate()
                .map_err(|it| failure!(Unavailable, "cannot make a certificate: {it}"))?;
            Meta { cluster: Uuid::new_v4(), epoch: Epoch(0), identity, is_router }
        }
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

async fn all<T: Serialize + DeserializeOwned>(
    storage: &Storage,
    table: &[u8],
) -> Result<Vec<T>, Failure> {
    let mut records = Vec::new();
    storage.each(table, &[], |_, record| records.push(record)).await?;
    Ok(records)
}

async fn read_jobs(
    storage: &Storage,
) -> Result<Vec<(JobId, JobRecord, Progress, Backlog)>, Failure> {
    let (mut progress, mut jobs) = (HashMap::new(), Vec::new());
    storage
        .each(keys::PROGRESS, &[], |key, it: Progress| _ = progress.insert(keys::id_in(key), it))
        .await?;
    let visit = |key: &[u8], record| {
        let id = keys::id_in(key);
        jobs.push((
            JobId(id),
            record,
            progress.remove(&id).unwrap_or_default(),
            Backlog::default(),
        ));
    };
    storage.each(keys::JOBS, &[], visit).await?;
    for (id, record, progress, backlog) in jobs.iter_mut().filter(|job| !job.2.state.is_finished())
    {
        *backlog = Backlog::read(storage, *id, record, progress).await?;
    }
    Ok(jobs)
}
