//! When each member is asked how much room it has, and about what.

use std::time::Duration;

use rota_model::{Moment, limits};
use rota_protocol::calls::Room;

use super::class::{Class, ClassId, Measurement};
use super::messages::{Effect, Surroundings};
use super::state::Dispatcher;

/// The pause between two measurements of a member, while anything waits.
pub(super) const SURVEY_PERIOD: Duration = Duration::from_millis(100);
/// On a large member the pause is this many times what the last measurement took.
const REST_PER_COST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(5);

impl Dispatcher {
    /// Asks each member that is free to answer about new classes, and when due, about all that wait.
    pub(super) fn begin_surveys(&mut self, around: &Surroundings, effects: &mut Vec<Effect>) {
        let now = around.now;
        let answering =
            around.members.iter().enumerate().filter(|(_, member)| member.is_answering());
        for (member, _) in answering {
            let survey = &mut self.surveys[member];
            if survey.under_way.is_some() {
                continue;
            }
            let new = self.classes.range(survey.newest_class + 1..).map(|(&id, _)| id);
            let mut classes: Vec<ClassId> = new.take(limits::CLASSES_MEASURED).collect();
            survey.newest_class = classes.last().copied().unwrap_or(survey.newest_class);

            if survey.next_due.is_none_or(|due| due <= now) {
                let later = self.classes.range(survey.last_class + 1..);
                let round = later.chain(self.classes.range(..=survey.last_class));
                let waits = |class: &Class| !class.ready.is_empty() || !class.waiting.is_empty();
                let due = round.filter(|(id, class)| waits(class) && !classes.contains(id));
                let room_left = limits::CLASSES_MEASURED - classes.len();
                let due: Vec<ClassId> = due.map(|(&id, _)| id).take(room_left).collect();
                survey.last_class = due.last().copied().unwrap_or(survey.last_class);
                survey.next_due = Some(now + SURVEY_PERIOD);
                classes.extend(due);
            }
            if !classes.is_empty() {
                let work = classes.iter().map(|id| self.classes[id].work.clone()).collect();
                effects.push(Effect::Measure(member, work));
                survey.ask(now, classes);
            }
        }
    }

    /// Takes in a member's answer, which is empty if it gave none. Gives the classes that it has room for.
    pub(super) fn finish_survey(
        &mut self,
        now: Moment,
        member: usize,
        rooms: Vec<Room>,
    ) -> Vec<ClassId> {
        let survey = &mut self.surveys[member];
        let question = survey.under_way.take().expect("only a question is answered");
        let rest = (now.since(question.asked_at) * REST_PER_COST).min(LONGEST_REST);
        survey.next_due = survey.next_due.max(Some(now + rest));

        let mut with_room = Vec::new();
        for (id, room) in question.classes.into_iter().zip(rooms) {
            let Some(class) = self.classes.get_mut(&id) else { continue };
            class.rooms.insert(member, Measurement { room, seen: question.seen });
            if room.when_idle > 0 {
                with_room.push(id);
            }
        }
        with_room
    }
}
