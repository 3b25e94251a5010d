//! `--idle-exit`: a manager stops once it has had no job and no schedule for a while.

use std::time::Duration;

use rota_model::Name;
use rota_model::view::TaskCounts;
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListSchedules, Shutdown};

use crate::manager::Manager;

/// How many checks the idle period is divided into.
const CHECKS: u32 = 10;

/// Shuts the manager down, as its `owner`, once it has been idle for a whole `period`.
pub async fn stop_when_idle(
    manager: Manager,
    owner: Name,
    period: Duration,
) -> Result<(), Failure> {
    let owner = manager.caller(owner);
    let mut idleness = Idleness::default();
    loop {
        tokio::time::sleep(period / CHECKS).await;
        let jobs = manager.call(&owner, GetStatus {}).await?.jobs;
        let schedules = manager.call(&owner, ListSchedules {}).await?;
        idleness.check(jobs, schedules.iter().any(|schedule| !schedule.paused));
        if !idleness.has_lasted() {
            continue;
        }
        // It is refused if a job has started since the check.
        let shutdown = manager.call(&owner, Shutdown { kill: false }).await;
        if shutdown.is_ok() {
            tracing::info!("stopping, since there has been no job for a while");
            return Ok(());
        }
    }
}

/// Counts the checks in a row that found the manager idle.
#[derive(Default)]
struct Idleness {
    idle_checks: u32,
    /// The jobs in each state, at the last check that found no work.
    last_jobs: Option<TaskCounts>,
}

impl Idleness {
    fn check(&mut self, jobs: TaskCounts, has_active_schedule: bool) {
        if has_active_schedule || jobs.pending + jobs.running > 0 {
            self.idle_checks = 0;
        } else if self.last_jobs == Some(jobs) {
            self.idle_checks += 1;
        } else {
            // A job has ended, which may have begun and ended between two checks.
            self.last_jobs = Some(jobs);
            self.idle_checks = 0;
        }
    }

    fn has_lasted(&self) -> bool {
        self.idle_checks >= CHECKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_work_starts_the_period_again() {
        let quiet = TaskCounts::default();
        let interruptions = [
            (quiet, true),
            (TaskCounts { pending: 1, ..quiet }, false),
            (TaskCounts { running: 1, ..quiet }, false),
            (TaskCounts { succeeded: 1, ..quiet }, false),
        ];
        for (jobs, has_active_schedule) in interruptions {
            let mut idleness = Idleness::default();
            for _ in 0..=CHECKS {
                assert!(!idleness.has_lasted());
                idleness.check(quiet, false);
            }
            assert!(idleness.has_lasted());
            idleness.check(jobs, has_active_schedule);
            assert_eq!(idleness.idle_checks, 0);
        }
    }
}
