//! `--list-at-start`: a job that learns its tasks once it is free to start.
//!
//! Until then it has one task that stands for them all. Its session asks its driver for the list,
//! and stores that together with the job's new record. A list is read once, so `rota retry` runs the
//! same tasks again.

use rota_model::job::{JobSpec, List};
use rota_model::report::HistoryEvent;
use rota_model::view::Reason;
use rota_model::{TaskSet, Timestamp};
use rota_protocol::agent::BlobId;

use super::parents::Parents;
use super::summary::Job;
use crate::records::Write;

/// A list that a node has read for a job.
#[derive(Debug)]
pub struct Listing {
    /// The job as it was stored, with the lists of parents that its session does not keep.
    pub stored: JobSpec,
    pub list: List,
    /// That of the list's content.
    pub blob: BlobId,
    pub tasks: u32,
    /// What was left out of the file.
    pub cautions: Vec<String>,
}

impl Job {
    /// Whether it does not know its tasks yet.
    pub fn lacks_its_list(&self) -> bool {
        self.record.spec.list_at_start.is_some() && self.record.list.is_none()
    }

    /// Whether its list is all that it still waits for.
    pub fn is_due_for_its_list(&self, parents: &Parents) -> bool {
        self.lacks_its_list()
            && parents.are_met()
            && !self.progress.held
            && !self.progress.cancelling
    }

    /// Takes on the tasks of its list, and gives the writes that store them. If the list could not be
    /// read, the job is given up.
    pub fn take_list(
        &mut self,
        read: Result<Box<Listing>, String>,
        now: Timestamp,
    ) -> Option<[Write; 2]> {
        if self.progress.cancelling {
            return None;
        }
        let Listing { stored, list, blob, tasks, cautions } = match read {
            Ok(listing) => *listing,
            Err(cause) => {
                self.progress.fail(Reason::LaunchFailed, cause);
                return None;
            }
        };
        self.record.tasks = TaskSet::counted(tasks);
        self.record.list = Some(blob);

        let source = stored.list_at_start.as_deref().expect("only such a job asks for a list");
        let mut clauses = vec![format!("{} gave {tasks} task(s)", source.path.as_path().display())];
        clauses.extend(cautions);
        self.progress.past_mut().note(now, HistoryEvent::Listed, None, clauses.join("; "));
        if let Some(booked) = source.expected_tasks.filter(|&booked| booked < tasks)
            && stored.deadline.is_some()
        {
            let risk =
                format!("its list has {tasks} tasks, and the deadline was booked for {booked}");
            self.progress.at_risk.get_or_insert(risk);
        }
        Some([Write::Blob(blob, list.0), self.rewrite(stored)])
    }
}
