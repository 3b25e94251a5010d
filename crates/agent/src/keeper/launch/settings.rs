//! A task's umask, niceness and resource limits: its submitter's, as far as the node allows.

use std::io;

use nix::errno::Errno;
use rota_model::job::{ProcessSettings, ResourceLimit};

use crate::inheritance::{self, LIMIT_NAMES};

const OPEN_FILES: usize = libc::RLIMIT_NOFILE as usize;
const LOWEST_PRIORITY: i32 = 19;

/// What the keeper itself was started with.
pub(super) struct NodeSettings {
    niceness: i32,
    /// The hard ones bound every task's. The soft ones are for a task that brings none.
    limits: Vec<ResourceLimit>,
}

/// What a new process must change of what it inherits from the keeper.
pub(super) struct TaskSettings {
    umask: u32,
    niceness: Option<i32>,
    /// Each with its `RLIMIT_` number.
    limits: Vec<(usize, ResourceLimit)>,
}

impl NodeSettings {
    /// Notes the keeper's settings. It then takes all the descriptors that it may, since it holds two
    /// pipes for each task.
    pub(super) fn adopt() -> io::Result<Self> {
        let limits = inheritance::own_limits()?;
        let hard = limits[OPEN_FILES].hard;
        inheritance::set_limit(OPEN_FILES, ResourceLimit { soft: hard, hard })?;
        Ok(Self { niceness: inheritance::own_niceness(), limits })
    }

    /// Also says which of the submitter's settings the task does not get, if there are any.
    pub(super) fn for_task(
        &self,
        submitted: Option<&ProcessSettings>,
        is_other_account: bool,
    ) -> (TaskSettings, Option<String>) {
        let default = ProcessSettings { niceness: self.niceness, ..ProcessSettings::default() };
        let wanted = submitted.unwrap_or(&default);
        let mut shortfalls = Vec::new();

        // A job can claim any niceness, so root must not put another account's above the ordinary.
        let least_niceness = match (is_other_account, nix::unistd::geteuid().is_root()) {
            (true, _) => self.niceness.min(0),
            (false, true) => i32::MIN,
            (false, false) => self.niceness,
        };
        let niceness = wanted.niceness.clamp(least_niceness, LOWEST_PRIORITY);
        if niceness > wanted.niceness {
            shortfalls.push(format!("niceness {niceness}"));
        }

        let mut limits = Vec::new();
        for (number, own) in self.limits.iter().enumerate() {
            let asked = wanted.limits.get(number).unwrap_or(own);
            let hard = asked.hard.min(own.hard);
            let limit = ResourceLimit { soft: asked.soft.min(hard), hard };
            if limit.soft < asked.soft {
                shortfalls.push(format!("{} {}", LIMIT_NAMES[number], limit.soft));
            }
            if limit != *own || number == OPEN_FILES {
                limits.push((number, limit));
            }
        }

        let niceness = Some(niceness).filter(|&niceness| niceness != self.niceness);
        let shortfall = (!shortfalls.is_empty())
            .then(|| format!("it had less than its submitter: {}", shortfalls.join(", ")));
        (TaskSettings { umask: wanted.umask, niceness, limits }, shortfall)
    }
}

/// The new process calls these, so they do not allocate.
impl TaskSettings {
    /// This comes while the process may still be root, and before it makes any file.
    pub(super) fn apply_umask_and_niceness(&self) {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(self.umask));
        if let Some(niceness) = self.niceness {
            // Root in a container may not be allowed to lower it. The task then runs as the keeper does.
            _ = inheritance::set_niceness(niceness);
        }
    }

    /// This comes last, so that the limits bind the program and not its launch.
    pub(super) fn apply_limits(&self) -> Result<(), Errno> {
        for &(number, limit) in &self.limits {
            inheritance::set_limit(number, limit)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(soft: u64, hard: u64) -> ResourceLimit {
        ResourceLimit { soft, hard }
    }

    #[test]
    fn a_task_gets_its_submitters_limits_within_the_nodes_hard_ones() {
        let node = NodeSettings { niceness: 0, limits: vec![limit(5, 10); 4] };
        let limits = vec![limit(7, 8), limit(20, u64::MAX), limit(5, 99)];
        let submitted = ProcessSettings { umask: 0o77, niceness: -20, limits };
        let (settings, shortfall) = node.for_task(Some(&submitted), true);
        assert_eq!(settings.limits, [(0, limit(7, 8)), (1, limit(10, 10))]);
        assert_eq!(settings.niceness, None);
        assert_eq!(
            shortfall.unwrap(),
            "it had less than its submitter: niceness 0, RLIMIT_FSIZE 10"
        );
    }
}
