//! Starting is the same as recovering: read the store, begin a new epoch, and start the actors.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Addr, Arbiter, ArbiterHandle, AsyncContext, Context, Recipient};
use rota_lifecycle::Mode;
use rota_lifecycle::job::{Backlog, Job};
use rota_lifecycle::provision::StartRecord;
use rota_lifecycle::records::NodeRecord;
use rota_model::config::Config;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, failure};
use rota_providers::Host;
use tokio::sync::watch;

use crate::actors::{
    AccessActor, ControlActor, ControlPeers, FleetActor, JobsActor, NodePeers, NotifierActor,
    ProviderActor, ProviderPeers, ScheduleActor, SchedulePeers, SchedulerActor, SessionPeers,
};
use crate::backend::{Backend, Parts, StoredBackend, StoredNodesBackend};
use crate::clock::Clock;
use crate::config_file::choose_at_takeover;
use crate::links::Frameworks;
use crate::mail::{MailerActor, SentRecord};
use crate::manager::{Manager, Services};
use crate::messages::{
    Credential, ToAccess, ToDirectory, ToFleet, ToForecast, ToJobs, ToNotifier, ToProviders,
    ToScheduler, ToUsage,
};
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
pub async fn start_with<B: StoredBackend>(setup: Setup) -> Result<Manager, Failure> {
    let metrics = Metrics::default();
    let storage = Storage::start(setup.disk, metrics.commit.clone());
    let mut stored = Stored::read(&storage).await?;
    let schedule_actor = ScheduleActor::read(&storage).await?;
    let (chosen_config, config_to_store) = if setup.has_standbys {
        choose_at_takeover(&storage, setup.config_file.as_deref(), setup.clock.wall()).await?
    } else {
        (None, None)
    };
    let config = chosen_config.unwrap_or(setup.config);
    let stored_backend = B::read(&storage, &config).await?;
    let meta = begin_epoch(&storage, B::IS_ROUTER).await?;
    if let Some(change) = config_to_store {
        storage.commit(vec![change]).await?;
    }

    let in_force = watch::Sender::new(InForce {
        config: Arc::new(config),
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

    let mailboxes = Mailboxes::new();
    let threads = setup.threads;
    let wiring =
        Wiring::start(settings, storage, meta.identity, &mailboxes, &mut stored, threads, metrics);
    let providers = wiring.start_providers(setup.host, stored.starts);
    actix_rt::spawn(stored.output.clone().expire(wiring.settings.clone()));
    let (usage, usage_since) = wiring.start_usage(stored.usage, &stored.jobs, stored.last_job);
    let sessions = wiring.session_peers(&mailboxes, usage);
    let pacing = Pacing::new(wiring.settings.clock.clone());
    let frameworks = wiring.frameworks(pacing.clone());
    let parts = wiring.backend_parts(&sessions, &frameworks, &providers, &stored.output);
    let backend = stored_backend.start(parts);
    let submitter = wiring.submitter(backend.clone());

    let Mailboxes { jobs, fleet, control, notifier, mailer } = mailboxes;
    JobsActor::run(jobs, sessions.clone(), backend.clone(), stored.last_job, stored.jobs);
    let node_peers = wiring.node_peers(providers.clone(), stored.output);
    fleet.run(FleetActor::new(node_peers, control.address().recipient(), stored.nodes));
    let control_peers = wiring.control_peers(providers, backend.clone());
    let control = control.run(ControlActor::new(in_force, setup.config_file, control_peers));
    let notifier = notifier.run(NotifierActor::new(submitter.clone(), wiring.directory.clone()));
    let schedules = schedule_actor(wiring.schedule_peers(submitter.clone(), notifier.recipient()));

    tracing::info!(epoch = %meta.epoch, "the manager has started");
    let manager = Manager(Arc::new(Services {
        usage_since,
        usage: sessions.publisher.usage.clone(),
        started_at: wiring.settings.clock.wall(),
        settings: wiring.settings,
        identity: wiring.identity,
        pacing,
        web_url: setup.web_url,
        metrics: wiring.metrics,
        connections: ConnectionCounts::default(),
        reading_thread: wiring.threads.reading,
        storage: wiring.storage,
        backend,
        submitter,
        frameworks,
        jobs: wiring.jobs,
        fleet: wiring.fleet,
        control: control.recipient(),
        access: wiring.access,
        schedules: schedules.start().recipient(),
        directory: wiring.directory,
        forecast: wiring.forecast,
    }));
    mailer.run(MailerActor::new(manager.clone(), stored.mail));
    Ok(manager)
}

/// The mailboxes that are made before their actors, since those are sent to by some of the actors
/// that they send to.
struct Mailboxes {
    jobs: Context<JobsActor>,
    fleet: Context<FleetActor>,
    control: Context<ControlActor>,
    notifier: Context<NotifierActor>,
    mailer: Context<MailerActor>,
}

impl Mailboxes {
    fn new() -> Self {
        Self {
            jobs: Context::new(),
            fleet: Context::new(),
            control: Context::new(),
            notifier: Context::new(),
            mailer: Context::new(),
        }
    }
}

/// What most actors are given. Each method starts an actor, or picks out what one needs.
struct Wiring {
    settings: Settings,
    storage: Storage,
    identity: Identity,
    threads: Threads,
    metrics: Metrics,
    jobs: Recipient<ToJobs>,
    fleet: Recipient<ToFleet>,
    scheduler: Recipient<ToScheduler>,
    directory: Recipient<ToDirectory>,
    forecast: Recipient<ToForecast>,
    access: Recipient<ToAccess>,
}

impl Wiring {
    /// Starts the scheduler, the read model and the AccessActor, which take their records from
    /// `stored`.
    fn start(
        settings: Settings,
        storage: Storage,
        identity: Identity,
        mailboxes: &Mailboxes,
        stored: &mut Stored,
        threads: Threads,
        metrics: Metrics,
    ) -> Self {
        let jobs: Recipient<ToJobs> = mailboxes.jobs.address().recipient();
        let revision = Arc::new(Revision::default());
        let scheduler = SchedulerActor::new(
            settings.clone(),
            storage.clone(),
            std::mem::take(&mut stored.learned),
            jobs.clone(),
            revision.clone(),
            &metrics,
        );
        let scheduler: Recipient<ToScheduler> = scheduler.start().recipient();
        let reading = threads.reading.as_ref();
        let directory = start_on(reading, DirectoryActor::new(settings.epoch));
        let forecast = start_on(reading, ForecastActor::new(revision, scheduler.clone()));
        let credentials = std::mem::take(&mut stored.credentials);
        let access = AccessActor::new(settings.clone(), storage.clone(), &identity, credentials);
        Self {
            settings,
            storage,
            identity,
            threads,
            metrics,
            jobs,
            fleet: mailboxes.fleet.address().recipient(),
            scheduler,
            directory: directory.recipient(),
            forecast: forecast.recipient(),
            access: access.start().recipient(),
        }
    }

    fn start_providers(&self, host: Host, starts: Vec<StartRecord>) -> Recipient<ToProviders> {
        let peers = ProviderPeers {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            fleet: self.fleet.clone(),
            access: self.access.clone(),
            fingerprint: self.identity.fingerprint(),
            host,
        };
        let make_providers = move |_: &mut _| ProviderActor::new(peers, starts);
        let providers = match &self.threads.planning {
            Some(thread) => ProviderActor::start_in_arbiter(thread, make_providers),
            None => ProviderActor::create(make_providers),
        };
        providers.recipient()
    }

    /// Gives the UsageActor's address, and [`StoredUsage::complete_since`].
    fn start_usage(
        &self,
        stored: Option<StoredUsage>,
        jobs: &[(Box<Job>, Backlog)],
        last_job: JobId,
    ) -> (Recipient<ToUsage>, Option<Timestamp>) {
        let jobs = jobs.iter().map(|(job, _)| &**job);
        let now = self.settings.clock.wall();
        let archive = StoredUsage::resume(stored, jobs, last_job, now, &self.storage);
        let complete_since = archive.complete_since;
        let peers = UsagePeers {
            clock: self.settings.clock.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            directory: self.directory.clone(),
        };
        let usage = start_on(self.threads.reading.as_ref(), UsageActor::new(peers, archive));
        (usage.recipient(), complete_since)
    }

    fn session_peers(&self, mailboxes: &Mailboxes, usage: Recipient<ToUsage>) -> Arc<SessionPeers> {
        let publisher = Publisher {
            mailer: mailboxes.mailer.address().recipient(),
            usage,
            jobs: self.jobs.clone(),
            notifier: mailboxes.notifier.address().recipient(),
            directory: self.directory.clone(),
        };
        Arc::new(SessionPeers {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            fleet: self.fleet.clone(),
            publisher,
            job_wait_seconds: self.metrics.job_wait.clone(),
        })
    }

    fn queue_limit(&self) -> QueueLimit {
        QueueLimit { settings: self.settings.clone(), directory: self.directory.clone() }
    }

    fn frameworks(&self, pacing: Pacing) -> Frameworks {
        Frameworks::new(
            self.settings.clone(),
            self.scheduler.clone(),
            self.jobs.clone(),
            self.queue_limit(),
            pacing,
        )
    }

    fn backend_parts(
        &self,
        sessions: &Arc<SessionPeers>,
        frameworks: &Frameworks,
        providers: &Recipient<ToProviders>,
        output: &StoredOutput,
    ) -> Parts {
        Parts {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            publisher: sessions.publisher.clone(),
            frameworks: frameworks.clone(),
            identity: self.identity.clone(),
            sessions: sessions.clone(),
            forecast: self.forecast.clone(),
            providers: providers.clone(),
            output: output.clone(),
            planning_thread: self.threads.planning.clone(),
        }
    }

    fn submitter(&self, backend: Arc<dyn Backend>) -> Submitter {
        Submitter {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            jobs: self.jobs.clone(),
            backend,
            queue_limit: self.queue_limit(),
            singletons: Singletons::new(self.directory.clone()),
        }
    }

    fn node_peers(&self, providers: Recipient<ToProviders>, output: StoredOutput) -> NodePeers {
        NodePeers {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            jobs: self.jobs.clone(),
            fleet: self.fleet.clone(),
            directory: self.directory.clone(),
            access: self.access.clone(),
            providers,
            output,
        }
    }

    fn control_peers(
        &self,
        providers: Recipient<ToProviders>,
        backend: Arc<dyn Backend>,
    ) -> ControlPeers {
        ControlPeers {
            settings: self.settings.clone(),
            storage: self.storage.clone(),
            scheduler: self.scheduler.clone(),
            fleet: self.fleet.clone(),
            jobs: self.jobs.clone(),
            directory: self.directory.clone(),
            providers,
            backend,
        }
    }

    fn schedule_peers(
        &self,
        submitter: Submitter,
        notifier: Recipient<ToNotifier>,
    ) -> SchedulePeers {
        SchedulePeers {
            access: self.access.clone(),
            clock: self.settings.clock.clone(),
            storage: self.storage.clone(),
            submitter,
            directory: self.directory.clone(),
            notifier,
            allowances: Default::default(),
        }
    }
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
