//! Starting is the same as recovering: read the store, begin a new epoch, and start the actors.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Addr, Arbiter, ArbiterHandle, AsyncContext, Context};
use rota_lifecycle::Mode;
use rota_lifecycle::job::{Backlog, Job};
use rota_lifecycle::provision::StartRecord;
use rota_lifecycle::records::NodeRecord;
use rota_model::config::Config;
use rota_model::{JobId, Name};
use rota_protocol::{Failure, failure};
use rota_providers::Host;
use tokio::sync::watch;

use crate::actors::{
    AccessActor, ControlActor, ControlPeers, FleetActor, JobsActor, NodePeers, NotifierActor,
    ProviderActor, ProviderPeers, ScheduleActor, SchedulePeers, SchedulerActor, SessionPeers,
};
use crate::backend::{Parts, StoredBackend, StoredNodesBackend};
use crate::clock::Clock;
use crate::config_file::choose_at_takeover;
use crate::links::Frameworks;
use crate::mail::{MailerActor, SentRecord};
use crate::manager::{Manager, Services};
use crate::messages::Credential;
use crate::metrics::Metrics;
use crate::pacing::Pacing;
use crate::publisher::Publisher;
use crate::queue_limit::QueueLimit;
use crate::read_model::{DirectoryActor, ForecastActor, Revision};
use crate::server::ConnectionCounts;
use crate::settings::{InForce, Settings};
use crate::store::{Disk, LearnedRecord, Storage, StoredOutput, begin_epoch, keys};
use crate::submission::{Singletons, Submitter};
use crate::usage::{StoredUsage, UsageActor, UsagePeers};

/// All that a manager is started with.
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
    /// What providers need to know of this machine.
    pub host: Host,
    pub threads: Threads,
    /// Checks every machine's invariants after each of its steps. That is slow, and is for tests.
    pub checks_invariants: bool,
}

impl Setup {
    /// A lone manager on this thread, with the default configuration and no address.
    pub fn new(disk: Disk, owner: Name) -> Self {
        Self {
            disk,
            clock: Clock::system(),
            config: Config::default(),
            config_file: None,
            owner,
            addresses: Vec::new(),
            web_url: None,
            has_standbys: false,
            host: Host::default(),
            threads: Threads::default(),
            checks_invariants: false,
        }
    }
}

/// Where the work runs that must never delay a grant. By default it is on the actors' own thread.
#[derive(Default)]
pub struct Threads {
    planning: Option<ArbiterHandle>,
    reading: Option<ArbiterHandle>,
}

impl Threads {
    /// Starts one thread for planning, and one for the read model. It needs an actix system.
    pub fn start() -> Self {
        Self { planning: Some(Arbiter::new().handle()), reading: Some(Arbiter::new().handle()) }
    }
}

/// Starts a manager of its own nodes. It must be called within a `LocalSet`, on which the actors
/// then run.
pub async fn start(setup: Setup) -> Result<Manager, Failure> {
    start_with::<StoredNodesBackend>(setup).await
}

/// The same, with any back end.
pub async fn start_with<B: StoredBackend>(mut setup: Setup) -> Result<Manager, Failure> {
    let metrics = Metrics::default();
    let storage = Storage::start(setup.disk, metrics.commit.clone());
    let stored = Stored::read(&storage).await?;
    let schedule_actor = ScheduleActor::read(&storage).await?;
    let mut config_to_store = None;
    if setup.has_standbys {
        let file = setup.config_file.as_deref();
        let (chosen, change) = choose_at_takeover(&storage, file, setup.clock.wall()).await?;
        setup.config = chosen.unwrap_or(setup.config);
        config_to_store = change;
    }
    let stored_backend = B::read(&storage, &setup.config).await?;
    let meta = begin_epoch(&storage, B::IS_ROUTER).await?;
    if let Some(change) = config_to_store {
        storage.commit(vec![change]).await?;
    }

    let in_force = watch::Sender::new(InForce {
        config: Arc::new(setup.config),
        mode: Mode { safe: stored.is_safe, recovering: true },
        addresses: setup.addresses,
        is_stopped: false,
    });
    let settings = Settings {
        clock: setup.clock,
        cluster_id: meta.cluster,
        epoch: meta.epoch,
        owner: setup.owner,
        has_standbys: setup.has_standbys,
        checks_invariants: setup.checks_invariants,
        in_force: in_force.subscribe(),
    };

    // These actors are sent to by some of those that they send to, so their mailboxes come first.
    let jobs = Context::<JobsActor>::new();
    let fleet = Context::<FleetActor>::new();
    let control = Context::<ControlActor>::new();
    let notifier = Context::<NotifierActor>::new();
    let mailer = Context::<MailerActor>::new();

    let revision = Arc::new(Revision::default());
    let scheduler = SchedulerActor::new(
        settings.clone(),
        storage.clone(),
        stored.learned,
        jobs.address().recipient(),
        revision.clone(),
        &metrics,
    )
    .start();
    let reading = setup.threads.reading.as_ref();
    let directory = start_on(reading, DirectoryActor::new(meta.epoch));
    let forecast = start_on(reading, ForecastActor::new(revision, scheduler.clone().recipient()));

    let access =
        AccessActor::new(settings.clone(), storage.clone(), &meta.identity, stored.credentials)
            .start();
    let provider_peers = ProviderPeers {
        settings: settings.clone(),
        storage: storage.clone(),
        scheduler: scheduler.clone().recipient(),
        fleet: fleet.address().recipient(),
        access: access.clone().recipient(),
        fingerprint: meta.identity.fingerprint(),
        host: setup.host,
    };
    let make_providers = move |_: &mut _| ProviderActor::new(provider_peers, stored.starts);
    let providers = match &setup.threads.planning {
        Some(thread) => ProviderActor::start_in_arbiter(thread, make_providers),
        None => ProviderActor::create(make_providers),
    };
    actix_rt::spawn(stored.output.clone().expire(settings.clone()));

    let stored_jobs = stored.jobs.iter().map(|(job, _)| &**job);
    let now = settings.clock.wall();
    let archive = StoredUsage::resume(stored.usage, stored_jobs, stored.last_job, now, &storage);
    let usage_since = archive.complete_since;
    let usage_peers = UsagePeers {
        clock: settings.clock.clone(),
        storage: storage.clone(),
        scheduler: scheduler.clone().recipient(),
        directory: directory.clone().recipient(),
    };
    let usage = start_on(reading, UsageActor::new(usage_peers, archive));

    let publisher = Publisher {
        mailer: mailer.address().recipient(),
        usage: usage.recipient(),
        jobs: jobs.address().recipient(),
        notifier: notifier.address().recipient(),
        directory: directory.recipient(),
    };
    let sessions = Arc::new(SessionPeers {
        settings: settings.clone(),
        storage: storage.clone(),
        scheduler: scheduler.recipient(),
        fleet: fleet.address().recipient(),
        publisher: publisher.clone(),
        job_wait_seconds: metrics.job_wait.clone(),
    });
    let pacing = Pacing::new(settings.clock.clone());
    let queue_limit =
        QueueLimit { settings: settings.clone(), directory: publisher.directory.clone() };
    let frameworks = Frameworks::new(
        settings.clone(),
        sessions.scheduler.clone(),
        publisher.jobs.clone(),
        queue_limit.clone(),
        pacing.clone(),
    );
    let backend = stored_backend.start(Parts {
        settings: settings.clone(),
        storage: storage.clone(),
        publisher: publisher.clone(),
        frameworks: frameworks.clone(),
        identity: meta.identity.clone(),
        sessions: sessions.clone(),
        forecast: forecast.clone().recipient(),
        providers: providers.clone().recipient(),
        output: stored.output.clone(),
        planning_thread: setup.threads.planning,
    });
    let submitter = Submitter {
        settings: settings.clone(),
        storage: storage.clone(),
        scheduler: sessions.scheduler.clone(),
        jobs: publisher.jobs.clone(),
        backend: backend.clone(),
        queue_limit,
        singletons: Singletons::new(publisher.directory.clone()),
    };

    JobsActor::run(jobs, sessions.clone(), backend.clone(), stored.last_job, stored.jobs);
    let node_peers = NodePeers {
        settings: settings.clone(),
        storage: storage.clone(),
        scheduler: sessions.scheduler.clone(),
        jobs: publisher.jobs.clone(),
        fleet: sessions.fleet.clone(),
        directory: publisher.directory.clone(),
        access: access.clone().recipient(),
        providers: providers.clone().recipient(),
        output: stored.output,
    };
    fleet.run(FleetActor::new(node_peers, control.address().recipient(), stored.nodes));
    let control_peers = ControlPeers {
        settings: settings.clone(),
        storage: storage.clone(),
        scheduler: sessions.scheduler.clone(),
        fleet: sessions.fleet.clone(),
        jobs: publisher.jobs.clone(),
        directory: publisher.directory.clone(),
        providers: providers.recipient(),
        backend: backend.clone(),
    };
    let control = control.run(ControlActor::new(in_force, setup.config_file, control_peers));
    notifier.run(NotifierActor::new(submitter.clone(), publisher.directory.clone()));
    let schedules = schedule_actor(SchedulePeers {
        access: access.clone().recipient(),
        clock: settings.clock.clone(),
        storage: storage.clone(),
        submitter: submitter.clone(),
        directory: publisher.directory.clone(),
        notifier: publisher.notifier.clone(),
        allowances: Default::default(),
    });

    tracing::info!(epoch = %meta.epoch, "the manager has started");
    let manager = Manager(Arc::new(Services {
        usage_since,
        usage: publisher.usage,
        started_at: settings.clock.wall(),
        settings,
        identity: meta.identity,
        pacing,
        web_url: setup.web_url,
        metrics,
        connections: ConnectionCounts::default(),
        reading_thread: setup.threads.reading,
        storage,
        backend,
        submitter,
        frameworks,
        jobs: publisher.jobs,
        fleet: sessions.fleet.clone(),
        control: control.recipient(),
        access: access.recipient(),
        schedules: schedules.start().recipient(),
        directory: publisher.directory,
        forecast: forecast.recipient(),
    }));
    mailer.run(MailerActor::new(manager.clone(), stored.mail));
    Ok(manager)
}

fn start_on<A>(thread: Option<&ArbiterHandle>, actor: A) -> Addr<A>
where
    A: Actor<Context = Context<A>> + Send,
{
    match thread {
        Some(thread) => A::start_in_arbiter(thread, |_| actor),
        None => actor.start(),
    }
}

/// The records that a manager starts from, whatever its back end.
struct Stored {
    is_safe: bool,
    last_job: JobId,
    jobs: Vec<(Box<Job>, Backlog)>,
    nodes: Vec<NodeRecord>,
    credentials: Vec<Credential>,
    learned: Vec<LearnedRecord>,
    starts: Vec<StartRecord>,
    output: StoredOutput,
    mail: Vec<SentRecord>,
    usage: Option<StoredUsage>,
}

impl Stored {
    async fn read(storage: &Storage) -> Result<Self, Failure> {
        if let Some(reason) = storage.value(rota_store::RETIRED.to_vec()).await? {
            let reason = String::from_utf8_lossy(&reason);
            return Err(failure!(Refused, "the store cannot be used: {reason}"));
        }
        Ok(Self {
            is_safe: storage.get(keys::SAFE_MODE.to_vec()).await?.unwrap_or(false),
            last_job: storage.get(keys::LAST_JOB.to_vec()).await?.unwrap_or_default(),
            jobs: storage.all_jobs().await?,
            nodes: storage.all(keys::NODES).await?,
            credentials: storage.all(keys::CREDENTIALS).await?,
            learned: storage.all(keys::LEARNED).await?,
            starts: storage.all(keys::STARTS).await?,
            output: StoredOutput::open(storage).await?,
            mail: storage.all(keys::MAIL).await?,
            usage: storage.get(keys::USAGE_STATE.to_vec()).await?,
        })
    }
}
