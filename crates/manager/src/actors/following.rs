//! Keeping a job informed of a parent's start, or of the results of its tasks.

use actix::{Recipient, WeakRecipient};
use rota_lifecycle::job::{Message, ParentNews};
use rota_lifecycle::records::TaskRecord;
use rota_model::job::{Need, Parent};
use rota_model::view::{JobView, State, TaskView};
use rota_protocol::Failure;
use tokio::sync::mpsc;

use crate::messages::{ToDirectory, ToJob};
use crate::store::{Storage, keys};

/// Sends news of `parent` until it is final, or the dependant's session has gone.
///
/// It subscribes before it reads the stored results, so that none falls between the two.
pub(super) async fn follow_parent(
    parent: Parent,
    dependant: WeakRecipient<ToJob>,
    directory: Recipient<ToDirectory>,
    storage: Storage,
) {
    let (follower, mut publications) = mpsc::unbounded_channel();
    directory.do_send(ToDirectory::Follow(parent.job, parent.task, follower));
    let Some((job, running)) = publications.recv().await else { return };
    let mut news = Storage::until_done(|| catch_up(parent, &job, &running, &storage)).await;
    while let Some(session) = dependant.upgrade() {
        let is_final = news.is_final();
        session.do_send(ToJob::Message(Message::ParentNews(Box::new(news))));
        drop(session);
        if is_final {
            return;
        }
        let Some((job, tasks)) = publications.recv().await else { return };
        news = ParentNews::of(parent, &job, &tasks);
    }
}

/// All that has become of the parent so far. The directory has only the tasks that run.
async fn catch_up(
    parent: Parent,
    job: &JobView,
    running: &[TaskView],
    storage: &Storage,
) -> Result<ParentNews, Failure> {
    let mut tasks = running.to_vec();
    if let Some(index) = parent.task {
        let stored = storage.get::<TaskRecord>(keys::task(parent.job, index)).await?;
        let ended = stored.filter(|task| task.status.state.is_finished());
        tasks.extend(ended.map(|task| TaskView::from(task.status)));
    }
    let mut news = ParentNews::of(parent, job, &tasks);
    if parent.need == Need::EachTask && job.state != State::Succeeded {
        let note_success = |task: TaskRecord| {
            if task.status.state == State::Succeeded {
                news.succeeded.push(task.status.index);
            }
        };
        storage.each_task(parent.job, note_success).await?;
    }
    Ok(news)
}
