//! The calls of one sync.

use rota_federation::job::{PartReport, PartSync, Target, is_temporary};
use rota_protocol::calls::{Action, Control, GetJob, GiveBack, ListTasks};
use rota_protocol::{Failure, PAGE_ROWS};

use crate::members::Members;

/// Makes the member's job match the part, and reads back how it and its open tasks stand.
pub(super) async fn run(members: &Members, sync: PartSync) -> Result<Box<PartReport>, Failure> {
    if !sync.pause.is_zero() {
        tokio::time::sleep(sync.pause).await;
    }
    let client = &members.get(&sync.member)?.client;
    let _permit = client.syncs.acquire().await;
    let user = Some(&sync.user);
    let job = match &sync.target {
        Target::Known(job) => *job,
        Target::ToSubmit(submit) => client.call(user, (**submit).clone()).await?,
    };
    for &task in &sync.cancelled_tasks {
        allow_refusal(
            client.call(user, Control { job, task: Some(task), action: Action::Cancel }).await,
        )?;
    }
    if sync.take_back > 0 {
        allow_refusal(client.call(user, GiveBack { job, units: sync.take_back }).await)?;
    }
    let view = client.call(user, GetJob { job }).await?;
    if let Some(action) = sync.correction(&view) {
        allow_refusal(client.call(user, Control { job, task: None, action }).await)?;
    }

    let mut tasks = Vec::new();
    let has_news = view.started_at.is_some() || view.tasks.finished() > 0;
    let mut next = has_news.then_some(sync.first_open);
    while let Some(from) = next {
        let query = ListTasks { job, from, limit: PAGE_ROWS, states: Vec::new(), measured: false };
        let page = client.call(user, query).await?;
        tasks.extend(page.tasks);
        next = page.next;
    }
    Ok(Box::new(PartReport { job: view, tasks }))
}

/// Takes a lasting refusal for a success. A job that has just ended refuses any change, and a member
/// of an earlier release refuses to give anything back. Neither should fail the sync.
fn allow_refusal(outcome: Result<(), Failure>) -> Result<(), Failure> {
    match outcome {
        Err(failure) if is_temporary(&failure) => Err(failure),
        _ => Ok(()),
    }
}
