//! `rota why`.

use rota_model::JobId;
use rota_model::job::Need;
use rota_model::view::{Explanation, JobView, Reason, State};
use rota_protocol::Failure;
use rota_protocol::calls::{ListTasks, Why};
use rota_protocol::handshake::Caller;

use crate::manager::{CallKind, Serve, Services};

/// The most parents that an explanation names.
const PARENTS_SHOWN: usize = 10;
/// How many pages of a job's tasks are searched for one whose launch hangs.
const PAGES_SEARCHED: usize = 10;

impl Serve for Why {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Explanation, Failure> {
        let job = services.job(self.job).await?;
        let id = job.id;
        let (message, advice) = match (job.state, job.reason) {
            (State::Succeeded, _) => ("has succeeded".to_owned(), None),
            (State::Cancelled, _) => ("was cancelled".to_owned(), None),
            (State::Failed, _) => explain_failure(&job),
            (_, Some(Reason::Held)) => {
                ("is held".to_owned(), Some(format!("run `rota release {id}`")))
            }
            (_, Some(Reason::Dependency)) => (explain_waiting(services, &job).await?, None),
            (_, Some(Reason::SafeMode)) => {
                let cause =
                    "may be running on a node that has not reported since the manager restarted";
                (cause.to_owned(), None)
            }
            _ => match services.backend.explain(&job).await? {
                Some(explanation) => return Ok(explanation),
                None => explain_running(services, caller, id).await?,
            },
        };
        Ok(Explanation {
            reason: job.reason,
            message,
            advice,
            estimated_start: job.estimated_start,
        })
    }
}

/// Explains a running job by the first task whose launch hangs, if there is one.
///
/// A running task has a message only in that case, and only its owner and admins see it.
async fn explain_running(
    services: &Services,
    caller: &Caller,
    id: JobId,
) -> Result<(String, Option<String>), Failure> {
    let mut next = Some(0);
    for _ in 0..PAGES_SEARCHED {
        let Some(from) = next else { break };
        let listing = ListTasks {
            job: id,
            from,
            limit: usize::MAX,
            states: vec![State::Running],
            measured: false,
        };
        let page = listing.serve(services, caller).await?;
        for task in page.tasks {
            let Some(wait) = task.message else { continue };
            let index = task.index;
            let advice = format!("mend that, or run `rota cancel {id}.{index}`");
            return Ok((format!("task {index} has not started: {wait}"), Some(advice)));
        }
        next = page.next;
    }
    Ok(("is running, and waits for nothing".to_owned(), None))
}

fn explain_failure(job: &JobView) -> (String, Option<String>) {
    let id = job.id;
    let cause = job.message.clone().or(job.reason.map(|reason| reason.to_string()));
    let advice = match job.tasks.failed {
        0 => format!("mend that, and then run `rota retry {id}`"),
        _ => format!("see `rota tasks {id} --failed`"),
    };
    (format!("has failed: {}", cause.unwrap_or_default()), Some(advice))
}

/// Names the jobs that it still waits for, or the time.
async fn explain_waiting(services: &Services, job: &JobView) -> Result<String, Failure> {
    if let Some(time) = job.estimated_start {
        return Ok(format!("may not begin before {time}"));
    }
    let record = services.storage.job(job.id).await?.record;
    let spec = record.spec;
    let mut unfinished = Vec::new();
    for parent in spec.parents() {
        if let Ok(view) = services.job(parent.job).await
            && !view.state.is_finished()
        {
            let task = parent.task.map(|index| format!("task {index} of ")).unwrap_or_default();
            let condition = match parent.need {
                Need::Ends | Need::Succeeds => "",
                Need::Fails => " to fail",
                Need::Starts(_) => " to start",
                Need::EachTask => ", task by task",
            };
            unfinished.push(format!("{task}job {} ({}){condition}", view.id, view.state));
        }
        if unfinished.len() == PARENTS_SHOWN {
            unfinished.push("perhaps more".to_owned());
            break;
        }
    }
    if let Some(source) =
        spec.list_at_start.filter(|_| unfinished.is_empty() && record.list.is_none())
    {
        return Ok(format!(
            "waits for a node to read its list, {}",
            source.path.as_path().display()
        ));
    }
    Ok(format!("waits for {}", unfinished.join(", ")))
}
