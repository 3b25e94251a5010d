use rota_model::Amount;
use rota_model::view::{JobView, NodeState, NodeView, PoolView, State};
use rota_protocol::calls::{GetStatus, ListJobs, ListNodes, ListPools};
use rota_protocol::{Failure, failure};
use rota_protocol::{PAGE_ROWS, Pages};
use serde_json::{Value, json};

use super::{CLUSTER_ID, Call, Reply, cores, ok, resource};

pub(super) async fn info(call: Call) -> Reply {
    let version = call.visitor.call(GetStatus {}).await?.manager.version;
    ok(json!({ "clusterInfo": {
        "id": CLUSTER_ID, "startedOn": call.visitor.cluster.started_at.0, "state": "STARTED", "haState": "ACTIVE",
        "resourceManagerVersion": format!("Rota {version}"), "hadoopVersion": format!("Rota {version}"),
    } }))
}

async fn unfinished(call: &Call) -> Result<Vec<JobView>, Failure> {
    super::apps::all(
        call,
        ListJobs { states: vec![State::Pending, State::Running], ..ListJobs::default() },
    )
    .await
}

fn in_use(pools: &[PoolView]) -> Amount {
    pools.iter().filter(|pool| !pool.name.contains('.')).map(|pool| pool.used.amount()).sum()
}

pub(super) async fn metrics(call: Call) -> Reply {
    let (status, used) =
        (call.visitor.call(GetStatus {}).await?, in_use(&call.visitor.call(ListPools {}).await?));
    let (jobs, nodes, total, live) =
        (status.jobs, status.nodes, status.capacity.amount(), unfinished(&call).await?);
    ok(json!({ "clusterMetrics": {
        "appsSubmitted": jobs.total(), "appsCompleted": jobs.succeeded, "appsPending": jobs.pending,
        "appsRunning": jobs.running, "appsFailed": jobs.failed, "appsKilled": jobs.cancelled,
        "reservedMB": 0, "availableMB": (total - used).memory_mib, "allocatedMB": used.memory_mib, "totalMB": total.memory_mib,
        "reservedVirtualCores": 0, "availableVirtualCores": (total - used).cpu_milli / 1000,
        "allocatedVirtualCores": cores(used), "totalVirtualCores": cores(total),
        "containersAllocated": live.iter().map(|job| job.tasks.running).sum::<u64>(), "containersReserved": 0,
        "containersPending": live.iter().map(|job| job.tasks.pending).sum::<u64>(),
        "totalNodes": nodes.up + nodes.draining + nodes.lost + nodes.banned, "activeNodes": nodes.up, "lostNodes": nodes.lost,
        "unhealthyNodes": nodes.draining, "decommissionedNodes": nodes.banned, "rebootedNodes": 0,
    } }))
}

pub(super) async fn scheduler(call: Call) -> Reply {
    let (pools, total) = (
        call.visitor.call(ListPools {}).await?,
        call.visitor.call(GetStatus {}).await?.capacity.amount(),
    );
    let root = PoolView { used: in_use(&pools).into(), ..PoolView::default() };
    let mut info =
        Queues { pools, total, jobs: unfinished(&call).await? }.describe(&root, 1.0, 1.0);
    (info["type"], info["queueName"]) = ("capacityScheduler".into(), "root".into());
    ok(json!({ "scheduler": { "schedulerInfo": info } }))
}

struct Queues {
    pools: Vec<PoolView>,
    total: Amount,
    jobs: Vec<JobView>,
}

impl Queues {
    /// Its weight gives it `own` of its parent, and `absolute` of the cluster.
    fn describe(&self, pool: &PoolView, own: f64, absolute: f64) -> Value {
        let of_cluster = |milli: u64| 100.0 * milli as f64 / self.total.cpu_milli.max(1) as f64;
        let (used, max) = (
            of_cluster(pool.used.cpus.0),
            pool.max.and_then(|max| max.cpus).map_or(100.0, |cpus| of_cluster(cpus.0).min(100.0)),
        );
        let jobs = self.jobs.iter().filter(|job| {
            pool.name.is_empty()
                || job.pool == pool.name
                || job.pool.starts_with(&format!("{}.", pool.name))
        });
        let mut queue = json!({
            "queueName": pool.name.rsplit('.').next(), "state": "RUNNING", "capacity": 100.0 * own, "absoluteCapacity": 100.0 * absolute,
            "usedCapacity": used / absolute.max(1e-9), "absoluteUsedCapacity": used, "maxCapacity": max, "absoluteMaxCapacity": max,
            "numApplications": jobs.clone().count(), "resourcesUsed": resource(pool.used.amount()),
            "capacities": { "queueCapacitiesByPartition": [{ "partitionName": "", "absoluteUsedCapacity": used }] },
        });
        let children: Vec<_> = self
            .pools
            .iter()
            .filter(|it| it.name.rsplit_once('.').map_or("", |it| it.0) == pool.name)
            .collect();
        let weights = children.iter().map(|child| child.weight).sum::<f64>().max(1e-9);
        if children.is_empty() {
            queue["type"] = "capacitySchedulerLeafQueueInfo".into();
            queue["numActiveApplications"] =
                jobs.clone().filter(|job| job.state == State::Running).count().into();
            queue["numPendingApplications"] =
                jobs.clone().filter(|job| job.state == State::Pending).count().into();
            queue["numContainers"] = jobs.map(|job| job.tasks.running).sum::<u64>().into();
        } else {
            let each = children.iter().map(|child| {
                self.describe(child, child.weight / weights, absolute * child.weight / weights)
            });
            queue["queues"] = json!({ "queue": each.collect::<Value>() });
        }
        queue
    }
}

pub(super) async fn nodes(call: Call) -> Reply {
    let mut nodes = Pages::<NodeView>::default();
    while nodes.has_more() {
        let after = nodes.rows().last().map(|it| it.name.clone());
        nodes.add(call.visitor.call(ListNodes { after, limit: PAGE_ROWS, only: None }).await?);
    }
    ok(
        json!({ "nodes": { "node": nodes.rows().iter().filter(|node| call.allows("states", state(node))).map(describe).collect::<Value>() } }),
    )
}

pub(super) async fn node(call: Call) -> Reply {
    let id = call.field("id").unwrap_or_default();
    let found = call
        .visitor
        .call(ListNodes {
            only: Some(id.strip_suffix(":0").unwrap_or(id).into()),
            limit: 1,
            after: None,
        })
        .await?;
    ok(
        json!({ "node": describe(found.first().ok_or_else(|| failure!(NotFound, "there is no node {id:?}"))?) }),
    )
}

fn state(node: &NodeView) -> &'static str {
    match node.state {
        NodeState::Up => "RUNNING",
        NodeState::Lost => "LOST",
        NodeState::Banned => "DECOMMISSIONED",
        _ => "UNHEALTHY",
    }
}

/// An agent listens on no port.
fn describe(node: &NodeView) -> Value {
    let (used, free) = (node.used.amount(), node.total.amount() - node.used.amount());
    json!({
        "id": format!("{}:0", node.name), "rack": node.rack, "state": state(node), "nodeHostName": node.name, "nodeHTTPAddress": "",
        "healthReport": node.reason.as_deref().unwrap_or(""), "usedMemoryMB": used.memory_mib, "availMemoryMB": free.memory_mib,
        "usedVirtualCores": cores(used), "availableVirtualCores": free.cpu_milli / 1000,
    })
}
