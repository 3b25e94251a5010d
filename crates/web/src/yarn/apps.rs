use actix_web::HttpResponse;
use rota_model::job::{Command, JobSpec, Priority, Submission};
use rota_model::view::{JobView, State};
use rota_model::{Amount, JobId};
use rota_protocol::calls::{Action, Control, GetJob, ListJobs, ListNodes, Submit};
use rota_protocol::{Failure, PAGE_ROWS, Pages, failure};
use serde_json::{Value, json};

use super::{
    CLUSTER_ID, Call, Reply, cores, fresh_id, items, number, ok, pool_name, read_resource, resource,
};

const ID_TAG: &str = "yarn.id";
const TYPE_TAG: &str = "yarn.type";
const TAGS_TAG: &str = "yarn.tags";
/// By YARN's number, from 0.
const PRIORITIES: [Priority; 3] = [Priority::Normal, Priority::High, Priority::VeryHigh];

pub(super) async fn all(call: &Call, query: ListJobs) -> Result<Vec<JobView>, Failure> {
    let mut jobs = Pages::<JobView>::default();
    while jobs.has_more() {
        let before = jobs.rows().last().map(|job| job.id);
        jobs.add(call.visitor.call(ListJobs { before, limit: PAGE_ROWS, ..query.clone() }).await?);
    }
    Ok(jobs.into_rows())
}

async fn find(call: &Call) -> Result<JobView, Failure> {
    let id = call.field("id").unwrap_or_default();
    // The oldest has the id, should another user have claimed it since.
    match all(call, ListJobs { tag: Some((ID_TAG.into(), id.to_owned())), ..ListJobs::default() })
        .await?
        .pop()
    {
        Some(job) => Ok(job),
        None => {
            let own = id
                .strip_prefix(&format!("application_{CLUSTER_ID}_"))
                .and_then(|number| number.parse().ok());
            call.visitor
                .call(GetJob {
                    job: JobId(
                        own.ok_or_else(|| failure!(NotFound, "there is no application {id:?}"))?,
                    ),
                })
                .await
        }
    }
}

fn states(job: &JobView) -> (&'static str, &'static str) {
    match job.state {
        State::Pending => ("ACCEPTED", "UNDEFINED"),
        State::Running => ("RUNNING", "UNDEFINED"),
        State::Succeeded => ("FINISHED", "SUCCEEDED"),
        State::Failed => ("FAILED", "FAILED"),
        State::Cancelled => ("KILLED", "KILLED"),
    }
}

fn describe(call: &Call, job: &JobView) -> Value {
    let (tag, (state, final_status)) = (|name: &str| job.tags.get(name).cloned(), states(job));
    let (end, held) = (
        job.finished_at.unwrap_or(call.visitor.cluster.clock.wall()),
        job.request.amount().times(job.tasks.running),
    );
    json!({
        "id": tag(ID_TAG).unwrap_or_else(|| format!("application_{CLUSTER_ID}_{:04}", job.id.0)),
        "user": job.user, "name": job.name, "queue": job.pool, "state": state, "finalStatus": final_status,
        "progress": 100.0 * job.tasks.finished() as f64 / job.tasks.total().max(1) as f64,
        "diagnostics": job.message.clone().or(job.reason.map(|reason| reason.to_string())).unwrap_or_default(),
        "clusterId": CLUSTER_ID, "applicationType": tag(TYPE_TAG).unwrap_or("ROTA".to_owned()), "applicationTags": tag(TAGS_TAG).unwrap_or_default(),
        "priority": PRIORITIES.iter().position(|&it| it == job.priority).unwrap_or(0),
        "startedTime": job.submitted_at.0, "finishedTime": job.finished_at.map_or(0, |it| it.0), "elapsedTime": end.0 - job.submitted_at.0,
        "allocatedMB": held.memory_mib, "allocatedVCores": cores(held), "runningContainers": job.tasks.running,
        "trackingUrl": format!("/jobs/{}", job.id), "amContainerLogs": format!("/api/v1/jobs/{}/tasks/0/log", job.id),
    })
}

pub(super) async fn list(call: Call) -> Reply {
    let period = |name: &str| {
        Ok::<_, Failure>(
            call.number(&format!("{name}Begin"))?.unwrap_or(0)
                ..=call.number(&format!("{name}End"))?.unwrap_or(i64::MAX),
        )
    };
    let (started, finished, limit) =
        (period("startedTime")?, period("finishedTime")?, call.number("limit")?);
    let query = ListJobs {
        user: call.field("user").map(Into::into),
        pool: pool_name(&json!(call.field("queue"))),
        ..ListJobs::default()
    };
    let jobs = all(&call, query).await?;
    let chosen = jobs.iter().filter(|job| {
        let (tag, (state, final_status)) =
            (|name: &str| job.tags.get(name).map(String::as_str), states(job));
        [
            ("state", state),
            ("states", state),
            ("finalStatus", final_status),
            ("applicationTypes", tag(TYPE_TAG).unwrap_or("ROTA")),
        ]
        .iter()
        .all(|(filter, value)| call.allows(filter, value))
            && tag(TAGS_TAG).unwrap_or("").split(',').any(|tag| call.allows("applicationTags", tag))
            && call.field("name").is_none_or(|name| name == job.name)
            && started.contains(&job.submitted_at.0)
            && finished.contains(&job.finished_at.map_or(0, |it| it.0))
    });
    let apps = chosen
        .take(limit.map_or(usize::MAX, |limit| limit.max(0) as usize))
        .map(|job| describe(&call, job));
    ok(json!({ "apps": { "app": apps.collect::<Value>() } }))
}

pub(super) async fn show(call: Call) -> Reply {
    ok(json!({ "app": describe(&call, &find(&call).await?) }))
}

pub(super) async fn field(call: Call) -> Reply {
    let name = call.field("field").unwrap_or_default();
    ok(json!({ name: describe(&call, &find(&call).await?)[name] }))
}

pub(super) async fn change(call: Call) -> Reply {
    let (name, job) = (call.field("field").unwrap_or_default(), find(&call).await?);
    if name == "state" && call.body["state"] == "KILLED" {
        call.visitor.call(Control { job: job.id, task: None, action: Action::Cancel }).await?;
        let job = find(&call).await?;
        return Ok(if job.state.is_finished() {
            HttpResponse::Ok()
        } else {
            HttpResponse::Accepted()
        }
        .json(json!({ "state": states(&job).0 })));
    }
    match describe(&call, &job)[name] == call.body[name] {
        true => ok(call.body),
        false => Err(failure!(
            Refused,
            "an application can be KILLED, but cannot be given another {name}; submit it again"
        )),
    }
}

pub(super) async fn new_id(call: Call) -> Reply {
    let nodes = call.visitor.call(ListNodes { limit: PAGE_ROWS, ..ListNodes::default() }).await?;
    let largest =
        nodes.iter().fold(Amount::ZERO, |most, node| most.zip(node.total.amount(), u64::max));
    ok(
        json!({ "application-id": fresh_id("application"), "maximum-resource-capability": resource(largest) }),
    )
}

pub(super) async fn submit(call: Call) -> Reply {
    let (body, container) = (&call.body, &call.body["am-container-spec"]);
    let text = |value: &Value, name: &str| {
        value.as_str().map(str::to_owned).ok_or_else(|| failure!(Invalid, "{name} is missing"))
    };
    let id = text(&body["application-id"], "application-id")?;
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(failure!(
            Invalid,
            "{id:?} is no application id; get one from /apps/new-application"
        ));
    }
    if !items(&container["local-resources"]["entry"]).is_empty()
        || body["unmanaged-AM"] == true
        || body["unmanaged-AM"] == "true"
    {
        return Err(failure!(
            Refused,
            "local-resources and unmanaged-AM are not supported; use files that the nodes can see"
        ));
    }
    let tags: Vec<_> =
        items(&body["application-tags"]["tag"]).iter().filter_map(Value::as_str).collect();
    let mut spec = JobSpec {
        name: body["application-name"].as_str().unwrap_or(&id).to_owned(),
        pool: pool_name(&body["queue"]),
        priority: PRIORITIES[number(body, "priority").ok().flatten().unwrap_or(0).min(2) as usize],
        retries: number(body, "max-app-attempts")?.unwrap_or(1).clamp(1, 1000) as u32 - 1,
        key: Some(id.clone()),
        tags: [
            (ID_TAG, id.clone()),
            (TYPE_TAG, body["application-type"].as_str().unwrap_or("YARN").to_owned()),
            (TAGS_TAG, tags.join(",")),
        ]
        .map(|(name, text)| (name.into(), text))
        .into(),
        ..JobSpec::default()
    };
    spec.shape.resources.amount = read_resource(&body["resource"])?;
    if let Some(reservation) = body["reservation-id"].as_str() {
        spec.reservation = Some(super::reservations::find(&call, reservation).await?);
    }
    let variable = |entry: &Value| {
        Ok((text(&entry["key"], "a key")?.into(), text(&entry["value"], "a value")?.into()))
    };
    let command = Command {
        argv: vec![
            "/bin/sh".into(),
            "-c".into(),
            text(&container["commands"]["command"], "the command")?.into(),
        ],
        cwd: "/tmp".into(),
        env: items(&container["environment"]["entry"])
            .iter()
            .map(variable)
            .collect::<Result<_, Failure>>()?,
        ..Command::default()
    };
    call.visitor
        .call(Submit { job: Submission { spec, command, ..Submission::default() }, nonce: None })
        .await?;
    Ok(HttpResponse::Accepted()
        .insert_header(("Location", format!("/ws/v1/cluster/apps/{id}")))
        .finish())
}
