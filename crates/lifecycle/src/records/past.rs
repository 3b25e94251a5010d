//! What has gone wrong with a job, and what has been done about it.

use std::collections::BTreeMap;

use rota_model::report::{FailureGroup, HistoryEntry, HistoryEvent};
use rota_model::view::Reason;
use rota_model::{Name, TaskIndex, Timestamp, limits};
use serde::{Deserialize, Serialize};

use super::task::TaskStatus;

/// Exit codes that get a group of their own. Further ones share one.
const GROUPS_BY_CODE: usize = 30;
/// The tasks that are remembered of each group, from which its examples are taken.
const TASKS_PER_GROUP: usize = 30;
const TASKS_PER_ENTRY: usize = 10;

/// A job's failures by cause, and its history. Both are small whatever the size of the job, so
/// nothing has to read its tasks to explain it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    /// They have no examples, which are looked up when someone asks.
    pub failures: Vec<FailureGroup>,
    /// The failed tasks that the latest `rota retry` left alone. `--max-fails` does not count them.
    pub failures_left_alone: u64,
    pub history: Vec<HistoryEntry>,
}

impl Past {
    /// Counts a task that has failed for good.
    pub fn count_failure(&mut self, task: &TaskStatus) {
        let reason = task.reason;
        let mut exit_code =
            task.exit_code.filter(|_| matches!(reason, Some(Reason::ExitCode | Reason::Signal)));
        let groups = &mut self.failures;
        let find = |groups: &[FailureGroup], exit_code| {
            groups.iter().position(|group| group.reason == reason && group.exit_code == exit_code)
        };
        if groups.len() >= GROUPS_BY_CODE && find(groups, exit_code).is_none() {
            exit_code = None;
        }
        let place = find(groups, exit_code).unwrap_or_else(|| {
            groups.push(FailureGroup { reason, exit_code, ..FailureGroup::default() });
            groups.len() - 1
        });

        let group = &mut groups[place];
        group.count += 1;
        if group.tasks.len() < TASKS_PER_GROUP {
            group.tasks.push(task.index);
            group.tasks.sort_unstable();
        }
    }

    pub fn failures_by_reason(&self) -> BTreeMap<Reason, u64> {
        let mut counts = BTreeMap::new();
        for group in &self.failures {
            if let Some(reason) = group.reason {
                *counts.entry(reason).or_default() += group.count;
            }
        }
        counts
    }

    /// Adds something that has happened to the job as a whole.
    pub fn note(&mut self, at: Timestamp, event: HistoryEvent, by: Option<Name>, message: String) {
        self.push(HistoryEntry { at, event, message, by, count: 1, tasks: Vec::new() });
    }

    /// Adds something that has happened to a task. It joins an entry that says the same of other
    /// tasks, unless something has happened to the whole job since.
    pub fn note_of_task(
        &mut self,
        at: Timestamp,
        event: HistoryEvent,
        task: TaskIndex,
        message: String,
    ) {
        let mut recent = self.history.iter_mut().rev().take_while(|entry| !entry.tasks.is_empty());
        match recent.find(|entry| entry.event == event && entry.message == message) {
            Some(entry) => {
                entry.count += 1;
                if entry.tasks.len() < TASKS_PER_ENTRY && !entry.tasks.contains(&task) {
                    entry.tasks.push(task);
                }
            }
            None => {
                self.push(HistoryEntry {
                    at,
                    event,
                    message,
                    by: None,
                    count: 1,
                    tasks: vec![task],
                });
            }
        }
    }

    /// Adds an attempt that has ended, and after which its task runs again.
    pub fn note_restart(&mut self, at: Timestamp, task: &TaskStatus) {
        let node = task.node.as_deref().map(|node| format!(" on {node}")).unwrap_or_default();
        let (event, message) = match task.reason {
            Some(Reason::Preempted) => {
                (HistoryEvent::Preempted, "stopped, and queued again".into())
            }
            Some(Reason::NodeLost) => {
                (HistoryEvent::NodeLost, format!("lost{node}, and queued again"))
            }
            Some(reason) => (HistoryEvent::Retried, format!("queued again after {reason}")),
            None => (HistoryEvent::Retried, "queued again".into()),
        };
        self.note_of_task(at, event, task.index, message);
    }

    fn push(&mut self, entry: HistoryEntry) {
        if self.history.len() >= limits::HISTORY_ENTRIES {
            self.history.remove(0);
        }
        self.history.push(entry);
    }
}
