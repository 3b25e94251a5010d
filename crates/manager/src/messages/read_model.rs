//! For the actors of the read model.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rota_model::view::{
    Explanation, JobView, NodeView, NotificationView, PoolView, TaskCounts, TaskView,
};
use rota_model::{Amount, JobId, Name, TaskIndex};
use rota_protocol::calls::{Cursor, EventPage, ListJobs, ListNodes, NodeCounts};
use tokio::sync::mpsc;

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the DirectoryActor can be told or asked.
pub(crate) enum ToDirectory {
    /// A job, and those of its tasks that have changed. Every result in them has been stored.
    PublishJob(Box<JobView>, Vec<TaskView>),
    /// How a mail about the job has gone, or why a `--notify` command got no job.
    NoteOnJob(JobId, NotificationView),
    ForgetJob(JobId),
    PublishNode(Box<NodeView>),
    ForgetNode(Name),
    /// Counts so many more jobs as waiting, and answers with the new count.
    TakePlaces(Queue, u64, Reply<u64>),
    GiveBackPlaces(Queue, u64),

    Job(JobId, Outcome<Arc<JobView>>),
    /// For the last job that this user submitted in person.
    LastJob(Name, Reply<Option<JobId>>),
    Jobs(ListJobs, Reply<Vec<Arc<JobView>>>),
    RunningTasks(RangeInclusive<JobId>, Reply<Vec<(JobId, TaskView)>>),
    /// For how many jobs are in each state.
    JobCounts(Reply<TaskCounts>),
    PendingTasks(Reply<u64>),
    Nodes(ListNodes, Reply<Vec<NodeView>>),
    NodeTotals(Reply<NodeTotals>),
    /// For the events after the cursor, of one job or of everything.
    Events(Option<Cursor>, Option<JobId>, Reply<EventPage>),
    /// It is answered once there is such an event.
    AwaitEvent(Cursor, Option<JobId>, Reply<()>),
    /// It is answered once the job has ended.
    AwaitEnd(JobId, Reply<()>),
    /// For the job and its running tasks now, and then for what is published of one task or all.
    Follow(JobId, Option<TaskIndex>, Follower),
}

/// Where the publications of one job are sent: each its view, and the tasks that changed.
pub(crate) type Follower = mpsc::UnboundedSender<(Arc<JobView>, Arc<[TaskView]>)>;

/// The nodes, summed up.
pub(crate) struct NodeTotals {
    pub(crate) counts: NodeCounts,
    /// Each size of node that is up, connected or not, and how many there are.
    pub(crate) sizes: Vec<(Amount, u64)>,
    /// What the draining nodes have in all.
    pub(crate) draining: Amount,
}

impl NodeTotals {
    pub(crate) fn capacity(&self) -> Amount {
        self.sizes.iter().map(|&(size, count)| size.times(count)).sum()
    }
}

/// What the ForecastActor can be asked.
pub(crate) enum ToForecast {
    /// Fills in why each job waits and until when, and a framework's counts.
    Jobs(Vec<JobView>, Outcome<Vec<JobView>>),
    /// Fills in what each node offers and uses.
    Nodes(Vec<NodeView>, Outcome<Vec<NodeView>>),
    /// The answer is `None` if the job waits for nothing.
    Explain(JobId, Outcome<Option<Explanation>>),
    Pools(Outcome<Vec<PoolView>>),
}

/// The waiting jobs of one user in one pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub(crate) user: Name,
    pub(crate) pool: Name,
}

actor_messages!(ToDirectory, ToForecast);
