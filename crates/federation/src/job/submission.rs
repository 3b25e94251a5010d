//! The job that a part is at its member.

use rota_model::job::{JobSpec, Submission};

use super::errands::Contents;
use super::records::Part;
use super::state::RoutedJob;
use crate::names::{localise_all, localise_shape};

impl RoutedJob {
    /// What is submitted to the part's member. What concerns the whole job, such as its limits, key
    /// and dependencies, stays at the router.
    pub(super) fn submission_of(&self, part: &Part) -> Submission {
        let Contents { payload, snapshot } =
            self.contents.as_ref().expect("they are read while a part is unsent");
        let record = &self.job.record;
        let mut command = payload.command.read().expect("it was encoded from a command");
        command.alias = Some(self.job.id);
        // A job of one task would take a file that the whole array shares for its own.
        command.append_output |= part.tasks.count() == 1 && record.tasks.count() > 1;

        let reserved_here = self.reserved.as_ref().filter(|(member, _)| *member == part.member);
        let is_array = record.is_array && !record.tasks_are_ranks();
        let spec = JobSpec {
            is_part: true,
            array: is_array.then(|| part.tasks.clone()),
            shape: localise_shape(&part.member, &record.spec.shape),
            prefer: localise_all(&part.member, &record.spec.prefer),
            exclude: localise_all(&part.member, &record.spec.exclude),
            reservation: reserved_here.map(|&(_, id)| id),
            deadline: reserved_here.and(record.spec.deadline),
            hold: self.job.progress.held,
            conditions: None,
            has_task_ids: false,
            list_at_start: None,
            max_running: None,
            max_fails: None,
            key: None,
            notify: None,
            mail: None,
            ..record.spec.clone()
        };
        let positions = part.tasks.iter().filter_map(|index| record.tasks.position_of(index));
        let list = record.list.map(|_| payload.list_of(positions));
        Submission { spec, command, list, snapshot: snapshot.clone() }
    }
}
