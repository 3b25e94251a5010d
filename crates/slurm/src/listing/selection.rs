//! Which jobs a command is about, and the rows that they make.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use nix::unistd::{Uid, User};
use rota_client::{Client, Code, Error, JobView, State, TaskView};
use rota_model::{Invalid, JobId, TaskSet};
use rota_protocol::calls::{GetCommand, ListJobs};

use super::row::{Part, Row};
use crate::ids::{SlurmId, StepId, indexes_of, member_id};
use crate::job::{ACCOUNT_TAG, BATCH_TAG, QOS_TAG};
use crate::options::Options;
use crate::process::own_user;
use crate::units;

/// The filters of a command. A list that is empty lets every job through.
pub(crate) struct Selection<'a> {
    ids: Vec<SlurmId>,
    pub(crate) users: Vec<String>,
    names: Vec<&'a str>,
    pools: Vec<&'a str>,
    accounts: Vec<&'a str>,
    qualities: Vec<&'a str>,
    nodes: HashSet<String>,
    /// Slurm's names of states.
    pub(crate) states: Vec<&'a str>,
    pub(crate) includes_ended: bool,
}

/// What rows there are to be besides one for each task, and what they must hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Detail {
    /// The members of an array that wait do not share one.
    pub(crate) row_per_task: bool,
    pub(crate) steps: bool,
    pub(crate) command: bool,
}

impl<'a> Selection<'a> {
    /// The jobs with these ids that have not ended, and pass whichever filters the command has.
    pub(crate) fn new(options: &'a Options, ids: &[impl AsRef<str>]) -> Result<Self, Invalid> {
        let mut users: Vec<_> = options.list("user").into_iter().map(user_name).collect();
        users.extend(options.is_set("me").then(own_user));
        Ok(Self {
            ids: SlurmId::read_all(ids)?,
            users,
            names: options.list("name"),
            pools: options.list("partition"),
            accounts: options.list("account"),
            qualities: options.list("qos"),
            nodes: options.read("nodelist", units::host_set)?.unwrap_or_default(),
            states: options.list("state"),
            includes_ended: false,
        })
    }

    pub(crate) fn ids(&self) -> &[SlurmId] {
        &self.ids
    }

    /// Whether it may take some of a job's tasks and leave others, whatever the ids say.
    pub(crate) fn filters_tasks(&self) -> bool {
        !self.states.is_empty() || !self.nodes.is_empty()
    }

    /// The selected jobs, oldest first. An id that names no job is dropped.
    pub(crate) async fn jobs(&mut self, client: &mut Client) -> Result<Vec<JobView>, Error> {
        let mut jobs = if self.ids.is_empty() {
            client.find_jobs(self.query()).await?
        } else {
            self.jobs_by_id(client).await?
        };
        let allows = |values: &[&str], value: &str| values.is_empty() || values.contains(&value);
        jobs.retain(|job| {
            let tag = |name, unset| job.tags.get(name).map_or(unset, String::as_str);
            (self.users.is_empty() || self.users.iter().any(|user| *user == job.user))
                && allows(&self.names, &job.name)
                && allows(&self.pools, &job.pool)
                && allows(&self.accounts, tag(ACCOUNT_TAG, ""))
                && allows(&self.qualities, tag(QOS_TAG, crate::cluster::DEFAULT_QOS))
                && (self.includes_ended || !job.state.is_finished())
        });
        Ok(jobs)
    }

    async fn jobs_by_id(&mut self, client: &mut Client) -> Result<Vec<JobView>, Error> {
        let mut jobs = BTreeMap::<JobId, JobView>::new();
        for mut id in std::mem::take(&mut self.ids) {
            if !jobs.contains_key(&id.job) {
                let Some(job) = id.resolve(client).await? else { continue };
                jobs.insert(job.id, job);
            }
            self.ids.push(id);
        }
        Ok(jobs.into_values().collect())
    }

    /// As much of the filtering as the manager can do.
    fn query(&self) -> ListJobs {
        let mut query = ListJobs { limit: usize::MAX, ..ListJobs::default() };
        if !self.includes_ended {
            query.states = vec![State::Pending, State::Running];
        }
        if let [user] = &self.users[..] {
            query.user = Some(user.into());
        }
        if let [name] = self.names[..] {
            query.search = Some(name.into());
        }
        query
    }

    /// The rows for jobs that [`Self::jobs`] gave. Each task's steps follow it.
    pub(crate) async fn rows(
        &self,
        client: &mut Client,
        jobs: Vec<JobView>,
        detail: Detail,
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        for job in jobs.into_iter().map(Rc::new) {
            let ids: Vec<_> = self.ids.iter().filter(|id| id.job == job.id).collect();
            let mut own = task_rows(client, &job, &ids, detail.row_per_task).await?;
            own.retain(|row| self.passes(row));
            if detail.command && !own.is_empty() {
                // Only its owner is given it.
                let command = client.call(GetCommand { job: job.id }).await.ok().map(Rc::new);
                for row in &mut own {
                    row.command.clone_from(&command);
                }
            }
            if detail.steps && own.iter().any(|row| row.started_at().is_some()) {
                own = with_steps(client, job.id, own, &ids).await?;
            }
            rows.extend(own);
        }
        Ok(rows)
    }

    fn passes(&self, row: &Row) -> bool {
        let is_listed = |node: &rota_model::Name| self.nodes.contains(node.as_str());
        (self.states.is_empty() || row.is_in(&self.states))
            && (self.nodes.is_empty() || row.nodes().iter().any(is_listed))
            && (self.includes_ended || !row.task.state.is_finished())
    }
}

/// A user may be given by number.
fn user_name(text: &str) -> String {
    let user = text.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
    user.map_or_else(|| text.to_owned(), |user| user.name)
}

/// A row for each of the job's tasks that `ids` name. Those that wait are not listed one by one,
/// since there may be millions, but are what is left of the job's indexes.
async fn task_rows(
    client: &mut Client,
    job: &Rc<JobView>,
    ids: &[&SlurmId],
    row_per_task: bool,
) -> Result<Vec<Row>, Error> {
    let all = indexes_of(job);
    let row = |task: TaskView, indexes: Option<TaskSet>| {
        let is_one_member =
            job.has_task_ids && indexes.as_ref().is_some_and(|set| set.count() == 1);
        Row {
            job: job.clone(),
            member_id: all
                .as_ref()
                .filter(|_| is_one_member)
                .map(|all| member_id(job.id, all, task.index)),
            task,
            indexes,
            shows_index_as_raw_id: false,
            part: Part::Allocation,
            command: None,
            unit: None,
        }
    };
    let is_untouched =
        job.state == State::Pending && job.started_at.is_none() && job.tasks.finished() == 0;
    let Some(all) = &all else {
        let task = if is_untouched { None } else { client.tasks(job.id, &[]).await?.pop() };
        return Ok(vec![row(
            task.unwrap_or(TaskView { state: job.state, ..TaskView::default() }),
            None,
        )]);
    };

    let not_waiting = [State::Running, State::Succeeded, State::Failed, State::Cancelled];
    let mut tasks =
        if is_untouched { Vec::new() } else { client.tasks(job.id, &not_waiting).await? };
    let listed: HashSet<_> = tasks.iter().map(|task| task.index).collect();
    let is_named = |index| ids.is_empty() || ids.iter().any(|id| id.includes(index));
    let waiting = all.iter().filter(|&index| !listed.contains(&index) && is_named(index));
    let waiting_task = |index| TaskView { index, ..TaskView::default() };
    tasks.retain(|task| is_named(task.index));
    let mut shared_row = None;
    if row_per_task {
        tasks.extend(waiting.map(waiting_task));
        tasks.sort_by_key(|task| task.index);
    } else if let Some(indexes) = TaskSet::of(waiting) {
        shared_row = indexes.index_at(0).map(|first| row(waiting_task(first), Some(indexes)));
    }
    let own_row = |task: TaskView| {
        let index = TaskSet::of([task.index].into_iter());
        row(task, index)
    };
    Ok(tasks.into_iter().map(own_row).chain(shared_row).collect())
}

/// Puts after each task that has started the rows of its script and of its latest attempt's steps.
async fn with_steps(
    client: &mut Client,
    job: JobId,
    tasks: Vec<Row>,
    ids: &[&SlurmId],
) -> Result<Vec<Row>, Error> {
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    let listed = match client.steps(job).await {
        // An older manager keeps none, and does not know the call.
        Err(failure) if failure.code == Code::Invalid => Vec::new(),
        listed => listed?,
    };
    for step in listed {
        steps.entry((step.task, step.attempt)).or_default().push(step);
    }
    let mut rows = Vec::new();
    for row in tasks {
        let steps = steps.remove(&(row.task.index, row.task.attempt)).unwrap_or_default();
        let mut parts = Vec::new();
        if row.job.tags.contains_key(BATCH_TAG) {
            let steps_cpu_s =
                steps.iter().map(|step| step.cpu_s.unwrap_or(0.0)).reduce(|sum, more| sum + more);
            parts.push((StepId::Batch, Part::Batch { steps_cpu_s }));
        }
        parts.extend(
            steps.into_iter().map(|step| (StepId::Number(step.number), Part::Step(step.into()))),
        );

        let is_named = |step: Option<StepId>| {
            let names_it = |id: &&SlurmId| {
                id.includes(row.task.index) && (id.step.is_none() || id.step == step)
            };
            ids.is_empty() || ids.iter().any(names_it)
        };
        parts.retain(|&(step, _)| row.started_at().is_some() && is_named(Some(step)));
        rows.extend(is_named(None).then(|| row.clone()));
        rows.extend(parts.into_iter().map(|(_, part)| Row { part, ..row.clone() }));
    }
    Ok(rows)
}
