use std::collections::BTreeMap;

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::web::Bytes;
use rota_model::ask::{Gang, Shape};
use rota_model::job::{Command, JobSpec, List, Priority, Submission};
use rota_model::units::Milli;
use rota_model::view::State;
use rota_model::{
    Amount, Invalid, JobId, Name, ReservationId, Resources, TaskIndex, Timestamp, invalid,
};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{
    Action, Control, GetJob, ListJobs, ListTasks, ReadLog, Retry, Submit, Why,
};
use rota_protocol::failure;
use schemars::JsonSchema;
use serde::Deserialize;

use super::table::{Answer, Nothing, Request, Table};
use super::{PAGE, duration};

#[derive(Deserialize, JsonSchema)]
struct One {
    id: JobId,
}

#[derive(Deserialize, JsonSchema)]
struct JobFilter {
    /// For the next page, the last id of this one.
    before: Option<JobId>,
    limit: Option<u16>,
    state: Option<State>,
    user: Option<Name>,
    pool: Option<Name>,
    /// A part of the name.
    search: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct TaskFilter {
    id: JobId,
    /// For the next page, one more than the last index of this one.
    from: Option<TaskIndex>,
    limit: Option<u16>,
    state: Option<State>,
}

#[derive(Deserialize, JsonSchema)]
struct LogPart {
    id: JobId,
    index: TaskIndex,
    stderr: Option<bool>,
    offset: Option<u64>,
}

/// The fields mean what the flags of `rota submit` mean.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct NewJob {
    /// The program and its arguments; with a script, the script's arguments.
    command: Vec<String>,
    script: Option<String>,
    name: Option<String>,
    /// The working folder, or else `/`.
    chdir: Option<String>,
    env: BTreeMap<String, String>,
    pool: Option<Name>,
    priority: Priority,
    cpus: Option<Milli>,
    memory_mib: u64,
    gpus: Milli,
    resources: BTreeMap<Name, u64>,
    require: BTreeMap<Name, Name>,
    time_limit_s: Option<f64>,
    array: Option<String>,
    each_line: Option<Vec<String>>,
    max_running: Option<u32>,
    gang: Option<u32>,
    after: Vec<JobId>,
    after_any: Vec<JobId>,
    retries: u32,
    no_requeue: bool,
    hold: bool,
    reservation: Option<ReservationId>,
    deadline: Option<Timestamp>,
}

struct Chunk(Bytes);

impl Answer for Chunk {
    fn content(_: &mut schemars::SchemaGenerator) -> serde_json::Value {
        serde_json::json!({ "application/octet-stream": {} })
    }

    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().content_type("application/octet-stream").body(self.0)
    }
}

pub(super) fn declare(api: &mut Table) {
    api.add(Method::GET, "/jobs", "List jobs, newest first", async |it: Request<JobFilter>| {
        let JobFilter { before, limit, state, user, pool, search } = it.parameters;
        let (limit, states) = (limit.map_or(PAGE, usize::from), Vec::from_iter(state));
        it.visitor.call(ListJobs { before, limit, states, user, pool, search, tag: None }).await
    });
    api.add(Method::POST, "/jobs", "Submit a job", async |it: Request<Nothing, NewJob>| {
        let job = it
            .visitor
            .call(Submit { job: it.body.into_submission(it.idempotency_key)?, nonce: None })
            .await?;
        it.visitor.call(GetJob { job }).await
    });
    api.add(Method::GET, "/jobs/{id}", "Show a job", async |it: Request<One>| {
        it.visitor.call(GetJob { job: it.parameters.id }).await
    });
    api.add(Method::GET, "/jobs/{id}/why", "Say why it waits", async |it: Request<One>| {
        it.visitor.call(Why { job: it.parameters.id }).await
    });
    for (verb, action) in
        [("cancel", Action::Cancel), ("hold", Action::Hold), ("release", Action::Release)]
    {
        api.add(
            Method::POST,
            &format!("/jobs/{{id}}/{verb}"),
            &format!("As `rota {verb}`"),
            async move |it: Request<One>| {
                it.visitor.call(Control { job: it.parameters.id, task: None, action }).await?;
                it.visitor.call(GetJob { job: it.parameters.id }).await
            },
        );
    }
    api.add(Method::POST, "/jobs/{id}/retry", "As `rota retry`", async |it: Request<One>| {
        it.visitor.call(Retry { job: it.parameters.id, ..Retry::default() }).await?;
        it.visitor.call(GetJob { job: it.parameters.id }).await
    });
    api.add(
        Method::GET,
        "/jobs/{id}/tasks",
        "List its tasks, by index",
        async |it: Request<TaskFilter>| {
            let TaskFilter { id, from, limit, state } = it.parameters;
            let (limit, mut tasks, mut next) =
                (limit.map_or(PAGE, usize::from), Vec::new(), from.or(Some(0)));
            while let Some(from) = next {
                let page = it
                    .visitor
                    .call(ListTasks {
                        job: id,
                        from,
                        limit: limit.max(PAGE),
                        states: Vec::from_iter(state),
                    })
                    .await?;
                tasks.extend(page.tasks);
                next = page.next.filter(|_| tasks.len() < limit);
            }
            tasks.truncate(limit);
            Ok(tasks)
        },
    );
    api.add(
        Method::GET,
        "/jobs/{id}/tasks/{index}/log",
        "Read up to 1 MiB of output; empty at its end",
        async |it: Request<LogPart>| {
            let LogPart { id, index, stderr, offset } = it.parameters;
            let task = it
                .visitor
                .call(ListTasks { job: id, from: index, limit: 1, states: Vec::new() })
                .await?
                .tasks
                .pop();
            let task = task
                .filter(|task| task.index == index)
                .ok_or_else(|| failure!(NotFound, "job {id} has no task {index}"))?;
            let Some(node) = task.node else { return Ok(Chunk(Bytes::new())) };
            let log = LogName {
                job: id,
                task: index.into(),
                attempt: task.attempt,
                step: 0,
                stderr: stderr.unwrap_or(false),
            };
            it.visitor
                .call(ReadLog { log, node, offset: offset.unwrap_or(0).min(1 << 40) })
                .await
                .map(Chunk)
        },
    );
}

impl NewJob {
    fn into_submission(self, key: Option<String>) -> Result<Submission, Invalid> {
        let lines = self.each_line.iter().flatten();
        if self.env.iter().any(|(name, value)| name.contains(['=', '\0']) || value.contains('\0'))
            || lines.clone().any(|it| it.contains('\n'))
        {
            return Err(invalid!(
                "a variable holds `=` in its name or a NUL, or an entry holds a line feed; remove it"
            ));
        }
        let list = self
            .each_line
            .is_some()
            .then(|| List(lines.flat_map(|line| line.bytes().chain(*b"\n")).collect()));
        let words: Vec<_> =
            self.script.iter().map(|_| "script".to_owned()).chain(self.command).collect();
        let amount = Amount {
            cpu_milli: self.cpus.map_or(1000, |it| it.0),
            memory_mib: self.memory_mib,
            gpu_milli: self.gpus.0,
        };
        let spec = JobSpec {
            name: self.name.or(words.first().cloned()).unwrap_or_default(),
            pool: self.pool,
            priority: self.priority,
            shape: Shape {
                resources: Resources { amount, named: self.resources },
                require: self.require,
                time_limit: self.time_limit_s.map(duration).transpose()?,
            },
            array: self.array.map(|it| it.parse()).transpose()?,
            max_running: self.max_running,
            gang: self.gang.map(|size| Gang { size, per_node: None }),
            after: self.after,
            after_any: self.after_any,
            retries: self.retries,
            no_requeue: self.no_requeue,
            hold: self.hold,
            reservation: self.reservation,
            deadline: self.deadline,
            key,
            ..JobSpec::default()
        };
        let command = Command {
            argv: words.into_iter().map(Into::into).collect(),
            script: self.script.map(|script| rota_model::text::normalise(script.as_bytes()).into()),
            cwd: self.chdir.unwrap_or("/".to_owned()).into(),
            env: self.env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ..Command::default()
        };
        Ok(Submission { spec, command, list, snapshot: None })
    }
}
