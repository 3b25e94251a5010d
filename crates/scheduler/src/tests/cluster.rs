//! The harness that the scheduler's tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::ask::{AskId, Shape};
use rota_model::node::NodeSpec;
use rota_model::view::Reason;
use rota_model::{Amount, JobId, Moment, Name, Resources};

use crate::{Decisions, Grant, NodeKey, Request, Revocation, Scheduler, SessionKey, SessionSpec};

/// So small that most tests see a pass stop and go on again.
const PASS_BUDGET: usize = 7;

/// A scheduler, a clock, and the test's own record of what is granted.
///
/// It checks the scheduler's invariants after every call that it makes.
pub(super) struct Cluster {
    pub(super) scheduler: Scheduler,
    pub(super) now: Moment,
    pub(super) granted: Vec<Grant>,
    /// Revocations that have not been obeyed yet.
    pub(super) revoked: Vec<Revocation>,
    jobs: u64,
}

pub(super) fn cpus(count: u64) -> Request {
    request(Amount::cpus(count))
}

pub(super) fn request(resources: impl Into<Resources>) -> Request {
    let shape = Shape { resources: resources.into(), ..Shape::default() };
    Request { shape, ..Request::default() }
}

pub(super) fn lasting(mut request: Request, seconds: u64) -> Request {
    request.shape.time_limit = Some(Duration::from_secs(seconds));
    request
}

pub(super) fn map_slots(count: u64) -> Resources {
    Resources { named: [("map".into(), count)].into(), ..Resources::default() }
}

pub(super) fn at_second(second: i64) -> Moment {
    Moment(second * 1000)
}

impl Cluster {
    /// The nodes are named `n0`, `n1` and so on.
    pub(super) fn new(config: &str, nodes: &[Amount]) -> Self {
        let mut cluster = Self {
            scheduler: Scheduler::new(&config.parse().unwrap()),
            now: Moment(0),
            granted: Vec::new(),
            revoked: Vec::new(),
            jobs: 0,
        };
        for (number, &amount) in nodes.iter().enumerate() {
            let name = format!("n{number}").into();
            cluster.add(NodeSpec { name, resources: amount.into(), ..NodeSpec::default() });
        }
        cluster
    }

    pub(super) fn add(&mut self, spec: NodeSpec) -> NodeKey {
        let node = self.scheduler.put_node(&spec);
        self.scheduler.set_open(node, true);
        self.scheduler.check_invariants();
        node
    }

    /// A new job's session. `who` is `user` or `pool/user`.
    pub(super) fn spec(&mut self, who: &str) -> SessionSpec {
        let (pool, user) = who.split_once('/').unwrap_or(("default", who));
        self.jobs += 1;
        SessionSpec {
            job: JobId(self.jobs),
            since: self.now,
            user: user.into(),
            pool: pool.into(),
            ..SessionSpec::default()
        }
    }

    pub(super) fn submit(&mut self, who: &str, request: Request, count: u64) -> SessionKey {
        let spec = self.spec(who);
        self.submit_as(spec, request, count)
    }

    pub(super) fn submit_as(
        &mut self,
        spec: SessionSpec,
        request: Request,
        count: u64,
    ) -> SessionKey {
        let session = self.scheduler.open_session(spec);
        self.scheduler.want(session, &request, count);
        self.scheduler.check_invariants();
        session
    }

    /// Runs passes until there is no more to do, and returns their grants.
    pub(super) fn run(&mut self) -> Vec<Grant> {
        let mut decisions = Decisions::default();
        let mut is_unfinished = true;
        while is_unfinished {
            is_unfinished = self.scheduler.schedule(self.now, PASS_BUDGET, &mut decisions);
            self.scheduler.check_invariants();
        }
        self.granted.extend(&decisions.grants);
        self.revoked.extend(decisions.revocations);
        decisions.grants
    }

    pub(super) fn run_at(&mut self, second: i64) -> Vec<Grant> {
        self.now = at_second(second);
        self.run()
    }

    pub(super) fn release(&mut self, session: SessionKey, ask: AskId) {
        self.granted.retain(|grant| grant.session != session || grant.ask != ask);
        self.scheduler.release(self.now, session, ask);
        self.scheduler.check_invariants();
    }

    /// Releases the session's oldest grant.
    pub(super) fn release_one(&mut self, session: SessionKey) {
        let oldest = self.granted.iter().find(|grant| grant.session == session).unwrap();
        self.release(session, oldest.ask);
    }

    /// Releases the oldest grant of all.
    pub(super) fn release_oldest(&mut self) {
        self.release_one(self.granted[0].session);
    }

    /// Releases each grant that `ends` picks.
    pub(super) fn release_where(&mut self, mut ends: impl FnMut(&Grant) -> bool) {
        for grant in self.granted.clone() {
            if ends(&grant) {
                self.release(grant.session, grant.ask);
            }
        }
    }

    pub(super) fn close(&mut self, session: SessionKey) {
        self.granted.retain(|grant| grant.session != session);
        self.scheduler.close_session(self.now, session);
        self.scheduler.check_invariants();
    }

    /// Releases what was revoked, and says how many that was.
    pub(super) fn obey(&mut self) -> usize {
        let revoked = std::mem::take(&mut self.revoked);
        for revocation in &revoked {
            self.release(revocation.session, revocation.ask);
        }
        revoked.len()
    }

    pub(super) fn running(&self, session: SessionKey) -> usize {
        self.granted.iter().filter(|grant| grant.session == session).count()
    }

    /// How many grants each node has, by its name.
    pub(super) fn by_node(&self) -> BTreeMap<Name, usize> {
        let mut counts = BTreeMap::new();
        for grant in &self.granted {
            *counts.entry(self.scheduler.node_name(grant.node).clone()).or_default() += 1;
        }
        counts
    }

    /// The explanation's message, and then any advice.
    pub(super) fn why(&self, session: SessionKey) -> String {
        let explanation = self.scheduler.explain(self.now, session).unwrap();
        [explanation.message].into_iter().chain(explanation.advice).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn reason(&self, session: SessionKey) -> Option<Reason> {
        self.scheduler.reason(self.now, session)
    }
}
