//! How a job's parents, and the clock, let it start.

use rota_model::job::Need;

use super::state::BatchJob;
use crate::broker::SessionUpdate;
use crate::job::{Effect, ParentNews, Parents};
use crate::machine::World;
use crate::records::Progress;

impl BatchJob {
    /// Makes a change to what the whole job waits for, and then ends the waits whose time has come.
    pub(super) fn change_parents(
        &mut self,
        world: &World,
        effects: &mut Vec<Effect>,
        change: impl FnOnce(&mut Parents, &mut Progress),
    ) {
        let were_met = self.parents.are_met();
        let known_end = self.parents.known_end();
        change(&mut self.parents, &mut self.job.progress);
        self.pass_time(world);
        if self.parents.are_met() && !were_met {
            effects.push(Effect::Scheduler(SessionUpdate::Unblocked));
        }
        let has_changed =
            self.parents.are_met() != were_met || self.parents.known_end() != known_end;
        if has_changed || self.journal.written != self.job.progress {
            self.journal.touch();
        }
    }

    /// The wall clock may jump, so it is read again when the alarm rings.
    pub(super) fn pass_time(&mut self, world: &World) {
        self.parents.pass_time(world.wall);
        self.time_check = self.parents.next_time().map(|time| world.moment_of(time));
    }

    pub(super) fn hear_of_parent(
        &mut self,
        world: &World,
        news: &ParentNews,
        effects: &mut Vec<Effect>,
    ) {
        if news.parent.need != Need::EachTask {
            return self.change_parents(world, effects, |parents, progress| {
                parents.hear(news, progress);
            });
        }
        let was_held_back = self.units.is_held_back();
        self.units.hear_of_parent(news, &mut self.job);
        if was_held_back && !self.units.is_held_back() {
            effects.push(Effect::Scheduler(SessionUpdate::Unblocked));
            self.journal.touch();
        }
        if news.state.is_finished() {
            self.journal.touch();
        }
    }
}
