//! The scheduler, with the tables that turn ids and names into its keys.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use rota_model::Timestamp;
use rota_model::ask::{AskBatch, AskId, RevokeReason};
use rota_model::config::Config;
use rota_model::job::JobSpec;
use rota_model::usage::Reading;
use rota_model::view::JobKind;
use rota_model::{Epoch, GrantId, Invalid, JobId, Moment, Name, invalid};
use rota_protocol::agent::Retime;
use rota_protocol::calls::{Room, WorkClass};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure, failure};
use rota_scheduler::calendar::{Survey, SurveyRequest};
use rota_scheduler::{
    Adoption, Decisions, Grant, Headroom, NodeKey, Request, Retiming, Scheduler, SessionKey,
};

use super::messages::{Adopted, Located, NodeUpdate, Notice, Placement, SessionUpdate};
use crate::trust;

/// Asks that are taken in before each pass, give or take one batch.
const ASKS_PER_PASS: usize = 8192;

/// Owns the scheduler, applies the updates of sessions and nodes to it, and turns its decisions
/// into notices.
///
/// Its driver gives it updates, and then calls [`Self::pass`]: soon after any update, again while
/// a pass leaves work to do, and at [`Self::next_deadline`]. After each call it delivers
/// [`Self::take_notices`].
pub struct Broker {
    scheduler: Scheduler,
    epoch: Epoch,
    sessions: HashMap<JobId, SessionKey>,
    jobs: HashMap<SessionKey, (JobId, JobKind)>,
    frameworks: BTreeSet<JobId>,
    /// The last readings of the meters of frameworks that have closed.
    last_readings: Vec<Reading>,
    nodes: HashMap<Name, NodeKey>,
    /// By the index of the node's key.
    node_names: Vec<Name>,
    /// Lost nodes whose grants are yet to be freed, which costs the same for one as for many.
    lost_nodes: Vec<NodeKey>,
    /// The sessions whose asks wait to be taken in, in the order in which they will be.
    intake: VecDeque<JobId>,
    /// For each of those: its asks, and all that it has sent since.
    deferred: HashMap<JobId, VecDeque<SessionUpdate>>,
    /// Frameworks have been told of every time limit that ran out before this.
    expired_before: Moment,
    notices: Vec<(JobId, Notice)>,
}

impl Broker {
    pub fn new(config: &Config, epoch: Epoch) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            epoch,
            sessions: HashMap::default(),
            jobs: HashMap::default(),
            frameworks: BTreeSet::new(),
            last_readings: Vec::new(),
            nodes: HashMap::default(),
            node_names: Vec::new(),
            lost_nodes: Vec::new(),
            intake: VecDeque::new(),
            deferred: HashMap::default(),
            expired_before: Moment(i64::MIN),
            notices: Vec::new(),
        }
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// For settings and estimates. Sessions and nodes must change through the broker.
    pub fn scheduler_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    pub fn session_key(&self, job: JobId) -> Option<SessionKey> {
        self.sessions.get(&job).copied()
    }

    pub fn job_of(&self, session: SessionKey) -> Option<JobId> {
        self.jobs.get(&session).map(|&(job, _)| job)
    }

    pub fn node_key(&self, name: &Name) -> Option<NodeKey> {
        self.nodes.get(name).copied()
    }

    /// How many sessions and nodes there are.
    pub fn size(&self) -> usize {
        self.sessions.len() + self.nodes.len()
    }

    /// The jobs that hold a grant, by id.
    pub fn jobs_with_grants(&self) -> Vec<JobId> {
        let mut holders = Vec::new();
        for (&job, &session) in &self.sessions {
            let (_, granted) = self.scheduler.session_counts(session);
            if granted > 0 {
                holders.push(job);
            }
        }
        holders.sort_unstable();
        holders
    }

    /// Gives a job its pool and that pool's defaults, or refuses it.
    pub fn admit(&self, owner: &Caller, kind: JobKind, spec: &mut JobSpec) -> Result<(), Failure> {
        let refused = |Invalid(message)| Failure::new(Code::Refused, message);
        if kind == JobKind::Batch {
            return self
                .scheduler
                .admit(&owner.user, owner.submits_as_admin(), spec)
                .map_err(refused);
        }
        let pool =
            self.scheduler.admit_session(&owner.user, owner.submits_as_admin(), spec.pool.as_ref());
        spec.pool = Some(pool.map_err(refused)?);
        Ok(())
    }

    /// How much of this work of the owner's could run here.
    pub fn room_for(&self, owner: &Caller, class: WorkClass) -> Room {
        let WorkClass { user, pool, mut shape, gang, exclude } = class;
        shape.require.extend(trust::required_label(&user, owner.is_admin()));
        let request = Request { shape, gang, exclude, prefer: Vec::new() };
        let Headroom { now, when_idle } = self.scheduler.headroom(&user, &pool, &request);
        Room { now, when_idle }
    }

    pub fn update_session(&mut self, now: Moment, job: JobId, update: SessionUpdate) {
        if let Some(later) = self.deferred.get_mut(&job) {
            later.push_back(update);
        } else if matches!(update, SessionUpdate::Ask(_)) {
            self.deferred.insert(job, VecDeque::from([update]));
            self.intake.push_back(job);
        } else {
            self.apply(now, job, update);
        }
    }

    pub fn update_node(&mut self, now: Moment, name: Name, update: NodeUpdate) {
        match update {
            NodeUpdate::Describe(spec, slot_limits) => {
                let node = self.scheduler.put_node(&spec);
                self.scheduler.set_slot_limits(node, slot_limits);
                self.nodes.insert(name.clone(), node);
                match self.node_names.get_mut(node.index()) {
                    Some(earlier) => *earlier = name,
                    None => self.node_names.push(name),
                }
            }
            NodeUpdate::Open(is_open) => {
                // The node may be among the lost, and its old grants must go before it gets new ones.
                if is_open {
                    self.free_lost_nodes(now);
                }
                self.scheduler.set_open(self.nodes[&name], is_open);
            }
            NodeUpdate::InService(is_in_service) => {
                if is_in_service {
                    self.free_lost_nodes(now);
                }
                if let Some(&node) = self.nodes.get(&name) {
                    self.scheduler.set_in_service(node, is_in_service);
                }
            }
            NodeUpdate::Lost => self.lost_nodes.push(self.nodes[&name]),
            NodeUpdate::Lifespan(lifespan) => {
                self.scheduler.set_lifespan(self.nodes[&name], lifespan)
            }
            NodeUpdate::Forget => {
                let node =
                    self.nodes.remove(&name).expect("a node is described before it is forgotten");
                self.lost_nodes.push(node);
                self.free_lost_nodes(now);
                self.scheduler.forget_node(node);
            }
        }
    }

    /// The cluster as the planner needs to know it. `wall` is the wall clock at `now`.
    pub fn survey(&mut self, now: Moment, wall: Timestamp, wanted: SurveyRequest) -> Survey {
        self.free_lost_nodes(now);
        self.scheduler.set_wall_clock(now, wall);
        self.scheduler.survey(now, wanted)
    }

    /// Makes up to `most_grants` grants; none is safe mode. Says whether there is more to do now.
    pub fn pass(&mut self, now: Moment, most_grants: usize) -> bool {
        self.take_in_asks(now);
        self.free_lost_nodes(now);
        self.report_expired_grants(now);
        let mut has_more = !self.intake.is_empty();
        if most_grants > 0 {
            let mut decisions = Decisions::default();
            has_more |= self.scheduler.schedule(now, most_grants, &mut decisions);
            self.announce(decisions);
        }
        has_more
    }

    /// When to make a pass even if nothing happens.
    pub fn next_deadline(&self) -> Option<Moment> {
        let mut deadlines = [self.scheduler.next_wakeup(), None];
        if !self.frameworks.is_empty() {
            let next_end = self.scheduler.next_time_limit(self.expired_before);
            deadlines[1] = next_end.map(|end| Moment(end.0.saturating_add(1)));
        }
        deadlines.into_iter().flatten().min()
    }

    pub fn take_notices(&mut self) -> Vec<(JobId, Notice)> {
        std::mem::take(&mut self.notices)
    }

    /// What frameworks have held since the last call.
    pub fn take_readings(&mut self, now: Moment) -> Vec<Reading> {
        let mut readings = std::mem::take(&mut self.last_readings);
        for job in &self.frameworks {
            readings.extend(self.scheduler.read_meter(now, self.sessions[job]));
        }
        readings
    }

    /// Panics if the tables, or the scheduler, contradict themselves.
    pub fn check_invariants(&self) {
        self.scheduler.check_invariants();
        assert_eq!(self.sessions.len(), self.jobs.len());
        for (&job, &session) in &self.sessions {
            assert_eq!(self.job_of(session), Some(job));
        }
        let frameworks = self.jobs.values().filter(|(_, kind)| *kind == JobKind::Session);
        assert_eq!(frameworks.count(), self.frameworks.len());
        for (name, node) in &self.nodes {
            assert_eq!(self.node_names[node.index()], *name);
        }
        assert_eq!(self.intake.len(), self.deferred.len());
    }

    /// Takes in a bounded number of asks, so that a million of them do not hold up a heartbeat.
    fn take_in_asks(&mut self, now: Moment) {
        let mut taken = 0;
        while taken < ASKS_PER_PASS
            && let Some(job) = self.intake.pop_front()
        {
            let mut updates =
                self.deferred.remove(&job).expect("the intake lists deferred updates");
            while let Some(update) = updates.pop_front() {
                if let SessionUpdate::Ask(batch) = &update {
                    if taken >= ASKS_PER_PASS {
                        updates.push_front(update);
                        self.deferred.insert(job, updates);
                        self.intake.push_back(job);
                        return;
                    }
                    taken += batch.asks.len() + batch.shapes.len() + batch.places.len();
                }
                self.apply(now, job, update);
            }
        }
    }

    fn apply(&mut self, now: Moment, job: JobId, update: SessionUpdate) {
        if let SessionUpdate::Open(kind, spec) = update {
            let session = self.scheduler.open_session(*spec);
            let earlier = self.sessions.insert(job, session);
            assert!(earlier.is_none(), "job {job} has two sessions");
            self.jobs.insert(session, (job, kind));
            if kind == JobKind::Session {
                self.frameworks.insert(job);
                self.scheduler.start_meter(session);
            }
            return;
        }
        let session = self.sessions[&job];
        match update {
            SessionUpdate::Open(..) => unreachable!("it was handled above"),
            SessionUpdate::Want { mut request, units, avoid } => {
                if !avoid.is_empty() && self.scheduler.has_node_besides(session, &request, &avoid) {
                    request.exclude.extend(avoid);
                }
                self.scheduler.want(session, &request, units);
            }
            SessionUpdate::Ask(batch) => {
                let asks = batch.asks.iter().map(|ask| ask.id).collect();
                if let Err(invalid) = self.take_asks(session, batch) {
                    self.notices.push((job, Notice::Rejected(asks, invalid.into())));
                }
            }
            SessionUpdate::Withdraw => {
                self.scheduler.withdraw(session);
                self.notices.push((job, Notice::Withdrawn));
            }
            SessionUpdate::Unblocked => self.scheduler.restart_wait(now, session),
            SessionUpdate::Amend(spec) => self.scheduler.amend_session(now, session, *spec),
            SessionUpdate::Retime(retiming) => {
                let outcome = self.retime(now, session, retiming).map_err(|cause| {
                    failure!(Refused, "job {job} cannot have that time limit: {cause}")
                });
                self.notices.push((job, Notice::Retimed(outcome)));
            }
            SessionUpdate::Release(asks) => {
                for ask in asks {
                    self.scheduler.release(now, session, ask);
                }
            }
            SessionUpdate::Adopt(adopted) => self.adopt(now, session, *adopted),
            SessionUpdate::Retain(asks) => {
                self.scheduler.retain(now, session, |ask| asks.contains(&ask));
                let mut kept = Vec::from_iter(asks);
                kept.retain(|&ask| self.scheduler.grant_of(session, ask).is_some());
                kept.sort_unstable();
                self.notices.push((job, Notice::Retained(kept)));
            }
            SessionUpdate::Locate { ask, lookup } => {
                let grant = self.locate(session, ask);
                self.notices.push((job, Notice::Located { ask, lookup, grant }));
            }
            SessionUpdate::CheckMemory(owner, mut spec) => {
                let memory_mib = spec.shape.resources.amount.memory_mib;
                if let Err(refusal) = self.admit(&owner, JobKind::Batch, &mut spec) {
                    let notice = Notice::MemoryRefused { memory_mib, cause: refusal.message };
                    self.notices.push((job, notice));
                }
            }
            SessionUpdate::Used(sums) => self.scheduler.add_to_meter(now, session, sums),
            SessionUpdate::Close => {
                self.last_readings.extend(self.scheduler.read_meter(now, session));
                self.scheduler.close_session(now, session);
                self.sessions.remove(&job);
                self.jobs.remove(&session);
                self.frameworks.remove(&job);
            }
        }
    }

    fn retime(
        &mut self,
        now: Moment,
        session: SessionKey,
        retiming: Retiming,
    ) -> Result<(), Invalid> {
        if let Some(node) = self.scheduler.node_without_label(session, Retime::OFFER) {
            return Err(invalid!(
                "an older release runs its task on node {node}, and cannot change a limit; hold \
                 and requeue the job, and then update it"
            ));
        }
        self.scheduler.retime(now, session, retiming)
    }

    fn take_asks(&mut self, session: SessionKey, mut batch: AskBatch) -> Result<(), Invalid> {
        for shape in &mut batch.shapes {
            self.scheduler.admit_shape(session, shape)?;
        }
        self.scheduler.ask(session, batch)
    }

    fn adopt(&mut self, now: Moment, session: SessionKey, adopted: Adopted) {
        let Adopted { request, placement, since } = adopted;
        // A framework's updates may wait their turn, and its node may have left meanwhile.
        let Some(&node) = self.nodes.get(&placement.node) else { return };
        let adoption = Adoption { node, gpus: placement.gpus, since, ask: Some(placement.ask) };
        self.scheduler.adopt(now, session, &request, adoption);

        // Its limit may have run out while there was no manager.
        if let Some(limit) = request.shape.time_limit {
            self.expired_before = self.expired_before.min(since + limit);
        }
    }

    fn locate(&self, session: SessionKey, ask: AskId) -> Option<Box<Located>> {
        let grant = self.scheduler.grant_of(session, ask)?;
        let shape = self.scheduler.shape_of(grant.key)?;
        let ends = self.scheduler.time_limit_of(grant.key);
        Some(Box::new(Located { placement: self.placement(&grant), shape, ends }))
    }

    fn free_lost_nodes(&mut self, now: Moment) {
        if self.lost_nodes.is_empty() {
            return;
        }
        let lost = std::mem::take(&mut self.lost_nodes);
        let mut decisions = Decisions::default();
        self.scheduler.lose_nodes(now, &lost, &mut decisions);
        self.announce(decisions);
    }

    /// A batch task's limit is enforced by its keeper. A framework's grant may run nothing, so the
    /// session is told. Backfill relies on both.
    fn report_expired_grants(&mut self, now: Moment) {
        if !self.frameworks.is_empty() && self.expired_before < now {
            for (session, ask) in self.scheduler.time_limits_within(self.expired_before..now) {
                if let (job, JobKind::Session) = self.jobs[&session] {
                    self.notices.push((job, Notice::Expired(ask)));
                }
            }
        }
        self.expired_before = now;
    }

    /// Makes one notice for each session. The sorts are stable, so a gang's ranks stay in order.
    fn announce(&mut self, decisions: Decisions) {
        let Decisions { mut grants, mut revocations } = decisions;
        grants.sort_by_key(|grant| grant.session);
        for batch in grants.chunk_by(|one, next| one.session == next.session) {
            let (job, _) = self.jobs[&batch[0].session];
            let placements = batch.iter().map(|grant| self.placement(grant)).collect();
            self.notices.push((job, Notice::Granted(placements)));
        }
        revocations.sort_by_key(|revocation| revocation.session);
        for batch in revocations.chunk_by(|one, next| one.session == next.session) {
            let (job, _) = self.jobs[&batch[0].session];
            let revoked: Vec<(AskId, RevokeReason)> =
                batch.iter().map(|revocation| (revocation.ask, revocation.reason)).collect();
            self.notices.push((job, Notice::Revoked(revoked)));
        }
    }

    fn placement(&self, grant: &Grant) -> Placement {
        Placement {
            ask: grant.ask,
            grant: GrantId { epoch: self.epoch, counter: grant.key.number() },
            node: self.node_names[grant.node.index()].clone(),
            gpus: grant.gpus,
            locality: grant.locality,
        }
    }
}
