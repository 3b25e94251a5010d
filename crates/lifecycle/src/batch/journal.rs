//! What a job has to store, and what must wait until it has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rota_model::view::{JobView, TaskView};
use rota_model::{GrantId, JobId, Moment, Name, ProcessId};
use rota_protocol::step::StepCursor;

use crate::records::{Progress, StepRecord, TaskRecord, TaskStatus, Write};
use crate::reply::Answer;

/// How long results that nothing waits for may gather, to share one commit.
const GATHERING_TIME: Duration = Duration::from_millis(40);

/// A job's commits. One is under way at a time, while the next gathers.
pub(super) struct Journal {
    gathering: Option<Box<Commit>>,
    under_way: Option<Box<Commit>>,
    /// The progress that the last commit wrote.
    pub(super) written: Progress,
    /// The mark that the store is known to have.
    pub(super) stored_mark: u32,
}

/// Writes that are stored together, and all that follows from them.
#[derive(Default)]
pub(super) struct Commit {
    due: Due,
    pub(super) writes: Vec<Write>,
    /// These join the writes when it begins. A short step is then written only once.
    pub(super) steps: BTreeMap<StepCursor, StepRecord>,
    pub(super) units_with_steps: BTreeSet<u32>,
    /// The job as it stood when the commit began.
    pub(super) view: Box<JobView>,
    pub(super) task_views: Vec<TaskView>,
    /// Processes whose exits their keepers may then forget.
    pub(super) forget: BTreeMap<Name, Vec<ProcessId>>,
    /// Units that may then run again.
    pub(super) requeue: Vec<u32>,
    /// Attempts that may then be launched, by the grant of their first rank.
    pub(super) launch: Vec<GrantId>,
    /// It stores a new time limit, of which keepers may then be told.
    pub(super) has_time_limit: bool,
    /// It stores the job's list, whose tasks may then start.
    pub(super) has_list: bool,
    pub(super) answers: Vec<Answer>,
}

#[derive(Clone, Copy, Default)]
enum Due {
    /// It has just got its first content.
    #[default]
    Undecided,
    At(Moment),
    Now,
}

impl Journal {
    pub(super) fn new(stored: &Progress) -> Self {
        Self { gathering: None, under_way: None, written: stored.clone(), stored_mark: stored.mark }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.gathering.is_none() && self.under_way.is_none()
    }

    /// The job looks different, and should be published before long.
    pub(super) fn touch(&mut self) {
        self.next_commit();
    }

    /// Something waits for the next commit, so it must not gather any longer.
    pub(super) fn hurry(&mut self) {
        self.next_commit().due = Due::Now;
    }

    pub(super) fn store(&mut self, job: JobId, task: &TaskRecord) {
        self.next_commit().writes.push(Write::Task(job, task.clone()));
    }

    pub(super) fn store_record(&mut self, write: Write) {
        self.next_commit().writes.push(write);
    }

    pub(super) fn then_send_time_limits(&mut self) {
        self.next_commit().has_time_limit = true;
    }

    pub(super) fn then_use_list(&mut self) {
        self.next_commit().has_list = true;
        self.hurry();
    }

    pub(super) fn store_step(&mut self, unit: u32, step: StepRecord) {
        let commit = self.next_commit();
        commit.units_with_steps.insert(unit);
        commit.steps.insert(step.cursor(), step);
    }

    pub(super) fn then_show(&mut self, task: TaskStatus) {
        self.next_commit().task_views.push(task.into());
    }

    /// A task that looks at itself should find that it runs. So unless there are results to store,
    /// this waits for nothing.
    pub(super) fn then_show_start(&mut self, task: TaskStatus) {
        if self.is_idle() {
            self.hurry();
        }
        self.then_show(task);
    }

    pub(super) fn then_forget(&mut self, node: Name, process: ProcessId) {
        self.next_commit().forget.entry(node).or_default().push(process);
    }

    pub(super) fn then_requeue(&mut self, unit: u32) {
        self.next_commit().requeue.push(unit);
        self.hurry();
    }

    pub(super) fn then_launch(&mut self, first_grant: GrantId) {
        self.next_commit().launch.push(first_grant);
        self.hurry();
    }

    pub(super) fn then_answer(&mut self, answer: Answer) {
        self.next_commit().answers.push(answer);
        self.hurry();
    }

    /// Sends the answer once every commit so far is stored, and begins no new one. If none is
    /// pending, the answer is given back to be sent now.
    pub(super) fn answer_after_the_last(&mut self, answer: Answer) -> Option<Answer> {
        match self.gathering.as_mut().or(self.under_way.as_mut()) {
            Some(last) => {
                last.answers.push(answer);
                None
            }
            None => Some(answer),
        }
    }

    /// Takes the gathered commit, if it is due and no other is under way.
    pub(super) fn take_due(&mut self, now: Moment) -> Option<Box<Commit>> {
        let commit = self.gathering.as_mut()?;
        let is_due = match commit.due {
            Due::Undecided => {
                commit.due = Due::At(now + GATHERING_TIME);
                false
            }
            Due::At(moment) => moment <= now,
            Due::Now => true,
        };
        if is_due && self.under_way.is_none() { self.gathering.take() } else { None }
    }

    /// Keeps a commit while the store works on it.
    pub(super) fn begin(&mut self, commit: Box<Commit>) {
        self.under_way = Some(commit);
    }

    /// Gives back the commit that the store has now taken.
    pub(super) fn complete(&mut self) -> Box<Commit> {
        self.under_way.take().expect("only a commit that was begun completes")
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        match self.gathering.as_ref()?.due {
            Due::At(moment) if self.under_way.is_none() => Some(moment),
            _ => None,
        }
    }

    fn next_commit(&mut self) -> &mut Commit {
        self.gathering.get_or_insert_default()
    }
}
