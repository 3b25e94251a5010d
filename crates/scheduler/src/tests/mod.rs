mod backfill;
mod fairness;
mod frameworks;
mod properties;

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::node::NodeSpec;
use rota_model::view::Reason;
use rota_model::{Amount, JobId, Moment, Name, Resources};

use crate::*;

/// A scheduler, a clock, and a record of what is granted.
struct Cluster {
    scheduler: Scheduler,
    now: Moment,
    held: Vec<Grant>,
    revoked: Vec<Revocation>,
    jobs: u64,
}

fn cpus(count: u64) -> Request {
    of(Amount::cpus(count))
}

fn of(resources: impl Into<Resources>) -> Request {
    Request {
        shape: Shape { resources: resources.into(), ..Shape::default() },
        ..Request::default()
    }
}

fn lasting(mut request: Request, seconds: u64) -> Request {
    request.shape.time_limit = Some(Duration::from_secs(seconds));
    request
}

impl Cluster {
    fn new(config: &str, nodes: &[Amount]) -> Self {
        let scheduler = Scheduler::new(&config.parse().unwrap());
        let mut cluster =
            Self { scheduler, now: Moment(0), held: vec![], revoked: vec![], jobs: 0 };
        for (number, &amount) in nodes.iter().enumerate() {
            let name = format!("n{number}").into();
            cluster.add(NodeSpec { name, resources: amount.into(), ..NodeSpec::default() });
        }
        cluster
    }

    fn add(&mut self, spec: NodeSpec) -> NodeKey {
        let node = self.scheduler.put_node(&spec);
        self.scheduler.set_open(node, true);
        node
    }

    /// `who` is `user` or `pool/user`.
    fn spec(&mut self, who: &str) -> SessionSpec {
        let (pool, user) = who.split_once('/').unwrap_or(("default", who));
        self.jobs += 1;
        let (job, since) = (JobId(self.jobs), self.now);
        SessionSpec { job, since, user: user.into(), pool: pool.into(), ..SessionSpec::default() }
    }

    fn submit(&mut self, who: &str, request: Request, count: u64) -> SessionKey {
        let spec = self.spec(who);
        self.submit_as(spec, request, count)
    }

    fn submit_as(&mut self, spec: SessionSpec, request: Request, count: u64) -> SessionKey {
        let session = self.scheduler.open_session(spec);
        self.scheduler.want(session, &request, count);
        session
    }

    fn run(&mut self) -> Vec<Grant> {
        let mut decisions = Decisions::default();
        while self.scheduler.schedule(self.now, 7, &mut decisions) {}
        self.held.extend(&decisions.grants);
        self.revoked.extend(decisions.revocations);
        decisions.grants
    }

    fn run_at(&mut self, seconds: i64) -> Vec<Grant> {
        self.now = Moment(seconds * 1000);
        self.run()
    }

    fn release(&mut self, session: SessionKey, ask: u64) {
        self.held.retain(|grant| (grant.session, grant.ask) != (session, ask));
        self.scheduler.release(self.now, session, ask);
    }

    fn release_one(&mut self, session: SessionKey) {
        let ask = self.held.iter().find(|grant| grant.session == session).unwrap().ask;
        self.release(session, ask);
    }

    /// Releases what was revoked, and says how many that was.
    fn obey(&mut self) -> usize {
        let revoked = std::mem::take(&mut self.revoked);
        revoked.iter().for_each(|it| self.release(it.session, it.ask));
        revoked.len()
    }

    fn running(&self, session: SessionKey) -> usize {
        self.held.iter().filter(|grant| grant.session == session).count()
    }

    fn by_node(&self) -> BTreeMap<Name, usize> {
        self.held.iter().fold(BTreeMap::new(), |mut counts, grant| {
            *counts.entry(self.scheduler.node_name(grant.node).clone()).or_default() += 1;
            counts
        })
    }

    fn reason(&self, session: SessionKey) -> Option<Reason> {
        self.scheduler.reason(self.now, session)
    }
}
