//! Beginning a job's commit, and doing what had to wait until it was stored.

use super::journal::Commit;
use super::state::BatchJob;
use super::units::UnitState;
use crate::job::Effect;
use crate::machine::World;
use crate::node::ProcessOrder;
use crate::records::Write;

impl BatchJob {
    pub(super) fn begin_commit(
        &mut self,
        world: &World,
        mut commit: Box<Commit>,
        effects: &mut Vec<Effect>,
    ) {
        self.store_tallies(&mut commit);
        *commit.view = self.view();
        let progress = &mut self.job.progress;
        progress.ended_below = self.units.ended_below().min(progress.mark);
        if self.units.unaccounted().is_empty() && progress.mark > 0 {
            progress.epoch = world.epoch;
        }
        if self.journal.written != *progress {
            self.journal.written.clone_from(progress);
            commit.writes.push(Write::Progress(self.job.id, progress.clone()));
        }

        let writes = std::mem::take(&mut commit.writes);
        self.journal.begin(commit);
        if writes.is_empty() {
            self.committed(effects);
        } else {
            effects.push(Effect::Commit(writes));
        }
    }

    pub(super) fn committed(&mut self, effects: &mut Vec<Effect>) {
        let commit = self.journal.complete();
        self.journal.stored_mark = self.journal.written.mark;
        effects.push(Effect::Publish(commit.view, commit.task_views));
        for (node, processes) in commit.forget {
            effects.push(Effect::Node(node, ProcessOrder::Forget(processes)));
        }
        for unit in commit.requeue {
            // It may have been cancelled meanwhile.
            if self.units.get(unit).is_some_and(|unit| matches!(unit.state, UnitState::Storing)) {
                self.units.make_ready(unit);
            }
        }
        for grant in commit.launch {
            // It may have been stopped meanwhile.
            if let Some((unit, _)) = self.units.holder_of_grant(grant) {
                self.launch(unit, effects);
            }
        }
        if commit.has_time_limit {
            self.send_time_limits(effects);
        }
        if commit.has_list {
            self.list_stored(effects);
        }
        effects.extend(commit.answers.into_iter().map(Effect::Answer));
    }
}
