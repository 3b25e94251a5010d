//! The cluster's information and metrics, its queues and its nodes.

use rota_model::Amount;
use rota_model::view::{JobView, NodeState, NodeView, PoolView, State};
use rota_protocol::calls::{GetStatus, ListJobs, ListNodes, ListPools, Status};
use rota_protocol::{Failure, failure};
use serde_json::{Value, json};

use super::request::{Reply, Request, ok};
use super::values::{CLUSTER_ID, cores, resource, whole_cores};
use crate::auth::Visitor;
use crate::listings::{all_jobs, all_nodes};

/// Stands in for a divisor that is zero.
const TINY: f64 = 1e-9;
/// A node's id in YARN ends with its port. An agent listens on none.
const NO_PORT: &str = ":0";

pub(super) async fn info(request: Request) -> Reply {
    let version = format!("Rota {}", request.visitor.call(GetStatus {}).await?.manager.version);
    ok(json!({
        "clusterInfo": {
            "id": CLUSTER_ID,
            "startedOn": request.visitor.manager.started_at().0,
            "state": "STARTED",
            "haState": "ACTIVE",
            "resourceManagerVersion": version,
            "hadoopVersion": version,
        },
    }))
}

pub(super) async fn metrics(request: Request) -> Reply {
    let Status { jobs, nodes, capacity, .. } = request.visitor.call(GetStatus {}).await?;
    let total = capacity.amount();
    let used = in_use(&request.visitor.call(ListPools {}).await?);
    let free = total - used;
    let unfinished = unfinished_jobs(&request.visitor).await?;
    ok(json!({
        "clusterMetrics": {
            "appsSubmitted": jobs.total(),
            "appsCompleted": jobs.succeeded,
            "appsPending": jobs.pending,
            "appsRunning": jobs.running,
            "appsFailed": jobs.failed,
            "appsKilled": jobs.cancelled,
            "reservedMB": 0,
            "availableMB": free.memory_mib,
            "allocatedMB": used.memory_mib,
            "totalMB": total.memory_mib,
            "reservedVirtualCores": 0,
            "availableVirtualCores": whole_cores(free),
            "allocatedVirtualCores": cores(used),
            "totalVirtualCores": cores(total),
            "containersAllocated": unfinished.iter().map(|job| job.tasks.running).sum::<u64>(),
            "containersReserved": 0,
            "containersPending": unfinished.iter().map(|job| job.tasks.pending).sum::<u64>(),
            "totalNodes": nodes.up + nodes.draining + nodes.lost + nodes.banned,
            "activeNodes": nodes.up,
            "lostNodes": nodes.lost,
            "unhealthyNodes": nodes.draining,
            "decommissionedNodes": nodes.banned,
            "rebootedNodes": 0,
        },
    }))
}

async fn unfinished_jobs(visitor: &Visitor) -> Result<Vec<JobView>, Failure> {
    let states = vec![State::Pending, State::Running];
    all_jobs(visitor, ListJobs { states, ..ListJobs::default() }).await
}

/// A pool's use includes that of the pools within it, so only the top ones are summed.
fn in_use(pools: &[PoolView]) -> Amount {
    pools.iter().filter(|pool| parent_of(pool).is_empty()).map(|pool| pool.used.amount()).sum()
}

/// The root has the empty name.
fn parent_of(pool: &PoolView) -> &str {
    pool.name.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// The pools, as the queues of YARN's capacity scheduler.
pub(super) async fn scheduler(request: Request) -> Reply {
    let tree = QueueTree {
        pools: request.visitor.call(ListPools {}).await?,
        capacity: request.visitor.call(GetStatus {}).await?.capacity.amount(),
        unfinished: unfinished_jobs(&request.visitor).await?,
    };
    let root = PoolView { used: in_use(&tree.pools).into(), ..PoolView::default() };
    let mut info = tree.describe(&root, 1.0, 1.0);
    info["type"] = "capacityScheduler".into();
    info["queueName"] = "root".into();
    ok(json!({ "scheduler": { "schedulerInfo": info } }))
}

/// All that is needed to describe any queue.
struct QueueTree {
    pools: Vec<PoolView>,
    capacity: Amount,
    unfinished: Vec<JobView>,
}

impl QueueTree {
    /// A queue and those within it. Its weight gives it these fractions of its parent and the cluster.
    fn describe(&self, pool: &PoolView, of_parent: f64, of_cluster: f64) -> Value {
        let used_percent = self.percent_of_cpus(pool.used.cpus.0);
        let max_percent = match pool.max.and_then(|max| max.cpus) {
            Some(cpus) => self.percent_of_cpus(cpus.0).min(100.0),
            None => 100.0,
        };
        let jobs = self.jobs_within(pool);
        let mut queue = json!({
            "queueName": pool.name.rsplit('.').next(),
            "state": "RUNNING",
            "capacity": 100.0 * of_parent,
            "absoluteCapacity": 100.0 * of_cluster,
            "usedCapacity": used_percent / of_cluster.max(TINY),
            "absoluteUsedCapacity": used_percent,
            "maxCapacity": max_percent,
            "absoluteMaxCapacity": max_percent,
            "numApplications": jobs.len(),
            "resourcesUsed": resource(pool.used.amount()),
            "capacities": {
                "queueCapacitiesByPartition": [
                    { "partitionName": "", "absoluteUsedCapacity": used_percent },
                ],
            },
        });

        let children: Vec<_> =
            self.pools.iter().filter(|child| parent_of(child) == pool.name).collect();
        if children.is_empty() {
            let in_state = |state| jobs.iter().filter(|job| job.state == state).count();
            queue["type"] = "capacitySchedulerLeafQueueInfo".into();
            queue["numActiveApplications"] = in_state(State::Running).into();
            queue["numPendingApplications"] = in_state(State::Pending).into();
            queue["numContainers"] = jobs.iter().map(|job| job.tasks.running).sum::<u64>().into();
        } else {
            let weights = children.iter().map(|child| child.weight).sum::<f64>().max(TINY);
            let described = children.iter().map(|child| {
                self.describe(child, child.weight / weights, of_cluster * child.weight / weights)
            });
            queue["queues"] = json!({ "queue": described.collect::<Value>() });
        }
        queue
    }

    fn percent_of_cpus(&self, cpu_milli: u64) -> f64 {
        100.0 * cpu_milli as f64 / self.capacity.cpu_milli.max(1) as f64
    }

    fn jobs_within(&self, pool: &PoolView) -> Vec<&JobView> {
        let is_root = pool.name.is_empty();
        let prefix = format!("{}.", pool.name);
        let is_within =
            |job: &&JobView| is_root || job.pool == pool.name || job.pool.starts_with(&prefix);
        self.unfinished.iter().filter(is_within).collect()
    }
}

pub(super) async fn nodes(request: Request) -> Reply {
    let nodes = all_nodes(&request.visitor).await?;
    let wanted = nodes.iter().filter(|node| request.allows("states", node_state(node)));
    ok(json!({ "nodes": { "node": wanted.map(describe_node).collect::<Value>() } }))
}

pub(super) async fn node(request: Request) -> Reply {
    let id = request.parameter("id").unwrap_or_default();
    let name = id.strip_suffix(NO_PORT).unwrap_or(id);
    let query = ListNodes { only: Some(name.into()), limit: 1, after: None };
    match request.visitor.call(query).await?.first() {
        Some(node) => ok(json!({ "node": describe_node(node) })),
        None => Err(failure!(NotFound, "there is no node {id:?}")),
    }
}

fn node_state(node: &NodeView) -> &'static str {
    match node.state {
        NodeState::Up => "RUNNING",
        NodeState::Lost => "LOST",
        NodeState::Banned => "DECOMMISSIONED",
        _ => "UNHEALTHY",
    }
}

fn describe_node(node: &NodeView) -> Value {
    let used = node.used.amount();
    let free = node.total.amount() - used;
    json!({
        "id": format!("{}{NO_PORT}", node.name),
        "rack": node.rack,
        "state": node_state(node),
        "nodeHostName": node.name,
        "nodeHTTPAddress": "",
        "healthReport": node.reason.as_deref().unwrap_or(""),
        "usedMemoryMB": used.memory_mib,
        "availMemoryMB": free.memory_mib,
        "usedVirtualCores": cores(used),
        "availableVirtualCores": whole_cores(free),
    })
}
