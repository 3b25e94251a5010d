//! One user's `--notify` commands take turns, and so do the jobs that read their lists.
//!
//! Each is stored as a job that is held, and is released in its turn. So the queue outlasts a
//! crash, and is learned again from how those jobs stand.

use std::collections::BTreeSet;

use rota_model::view::{JobView, Reason};
use rota_model::{JobId, limits};

/// How a command's job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandState {
    Held,
    /// It runs, or is free to.
    Released,
    Ended,
}

impl CommandState {
    pub fn of(job: &JobView) -> Self {
        if job.state.is_finished() {
            Self::Ended
        } else if job.reason == Some(Reason::Held) {
            Self::Held
        } else {
            Self::Released
        }
    }
}

/// What must be done to a command's job.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Release(JobId),
    /// Its user has released it or retried it, and there is no room.
    Cancel(JobId),
}

/// The commands of one user that have not ended.
#[derive(Debug, Default)]
pub struct Turns {
    waiting: BTreeSet<JobId>,
    running: BTreeSet<JobId>,
}

impl Turns {
    pub fn hear(&mut self, job: JobId, state: CommandState) -> Option<Turn> {
        match state {
            // The job may say that it is held once more before it hears of its release.
            CommandState::Held | CommandState::Released if self.running.contains(&job) => {}
            CommandState::Held => {
                self.waiting.insert(job);
            }
            CommandState::Released => {
                self.waiting.remove(&job);
                if self.running.len() >= limits::RUNNING_NOTIFICATIONS {
                    return Some(Turn::Cancel(job));
                }
                self.running.insert(job);
            }
            CommandState::Ended => {
                self.waiting.remove(&job);
                self.running.remove(&job);
            }
        }
        // Nothing waits while there is room, so one piece of news can give one job its turn at most.
        if self.running.len() >= limits::RUNNING_NOTIFICATIONS {
            return None;
        }
        let next = self.waiting.pop_first()?;
        self.running.insert(next);
        Some(Turn::Release(next))
    }

    /// Whether one more may be added.
    pub fn has_room(&self) -> bool {
        self.waiting.len() < limits::WAITING_NOTIFICATIONS
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_run_at_a_time_in_order_and_none_jumps_the_queue() {
        let mut turns = Turns::default();
        let mut hear = |job, state| turns.hear(JobId(job), state);
        for job in 1..=7 {
            let expected = (job <= 4).then_some(Turn::Release(JobId(job)));
            assert_eq!(hear(job, CommandState::Held), expected);
        }
        assert_eq!(hear(1, CommandState::Held), None);
        assert_eq!(hear(2, CommandState::Released), None);
        assert_eq!(hear(6, CommandState::Released), Some(Turn::Cancel(JobId(6))));
        assert_eq!(hear(6, CommandState::Ended), None);
        assert_eq!(hear(2, CommandState::Ended), Some(Turn::Release(JobId(5))));
        assert_eq!(hear(1, CommandState::Ended), Some(Turn::Release(JobId(7))));
        assert_eq!(hear(3, CommandState::Ended), None);
    }
}
