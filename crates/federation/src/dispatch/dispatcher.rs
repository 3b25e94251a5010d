//! One pass of the dispatcher, and what it can be asked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rota_model::view::{Explanation, Reason};
use rota_model::{JobId, Moment};
use rota_protocol::calls::Room;

use super::class::{Class, ClassId, Rank};
use super::handing_out::{Served, is_allowed};
use super::messages::{Effect, Surroundings};
use super::state::Dispatcher;
use super::surveying::SURVEY_PERIOD;

/// How long a new class waits for the members to say what room they have.
const FIRST_SURVEY_TIME: Duration = Duration::from_millis(500);

impl Dispatcher {
    /// Hands out what can go out now, and measures the members if that is due.
    pub fn pass(&mut self, around: &Surroundings, effects: &mut Vec<Effect>) {
        self.surveys.resize_with(around.members.len(), Default::default);
        if self.expected.is_empty() {
            self.serve_ready(around, effects);
        }
        self.begin_surveys(around, effects);
        self.next_deadline = (!self.jobs.is_empty()).then(|| around.now + SURVEY_PERIOD);
    }

    /// Answers [`Effect::Measure`], with nothing if the member has failed to.
    pub fn measured(
        &mut self,
        around: &Surroundings,
        member: usize,
        rooms: Vec<Room>,
        effects: &mut Vec<Effect>,
    ) {
        for class in self.finish_survey(around.now, member, rooms) {
            if self.expected.is_empty() {
                self.move_to(around, class, member, effects);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.next_deadline
    }

    /// Serves one job at a time, of the user who has least at the members. That order matters only
    /// where a limit holds some back.
    fn serve_ready(&mut self, around: &Surroundings, effects: &mut Vec<Effect>) {
        let measured =
            self.ready_classes.iter().filter(|id| is_measured(&self.classes[id], around));
        let mut turns: BinaryHeap<_> = measured.filter_map(|&id| self.turn_of(id)).collect();
        while let Some(Reverse((_, rank, id))) = turns.pop() {
            if self.serve(around, rank.job, effects) == Served::UpToLimit {
                self.tell_of_limit(id, effects);
                continue;
            }
            self.classes.get_mut(&id).expect("the class has a job").ready.remove(&rank);
            if let Some(turn) = self.turn_of(id) {
                turns.push(turn);
            } else {
                self.ready_classes.remove(&id);
            }
        }
    }

    /// Tells the class's newest jobs, back to the first that has been told, that a limit holds them.
    fn tell_of_limit(&mut self, id: ClassId, effects: &mut Vec<Effect>) {
        let newest_first = self.classes[&id].ready.iter().rev().map(|rank| rank.job);
        let is_untold = |job: &JobId| self.jobs[job].standing.reason != Some(Reason::PoolLimit);
        for job in newest_first.take_while(is_untold).collect::<Vec<_>>() {
            self.order_wait(job, Reason::PoolLimit, effects);
        }
    }

    /// The key by which the class's first ready job is served, if it has one.
    fn turn_of(&self, id: ClassId) -> Option<Reverse<(u128, Rank, ClassId)>> {
        let class = &self.classes[&id];
        Some(Reverse((self.usage.cpus_of(&class.work.user), *class.ready.first()?, id)))
    }

    /// Why a job has units that are at no member. `None` if the router is not what holds them back.
    pub fn explain(&self, around: &Surroundings, job: JobId) -> Option<Explanation> {
        let standing = &self.jobs.get(&job)?.standing;
        if standing.unassigned == 0 {
            return None;
        }
        let explanation = |reason, message, advice: &str| Explanation {
            reason: Some(reason),
            message,
            advice: Some(advice.to_owned()),
            estimated_start: None,
        };
        let allowance = self.allowance(around, standing);
        if let Some(key) = allowance.key.filter(|_| allowance.units == 0) {
            let message = format!("the router's {key} is reached, over all its members");
            return Some(explanation(Reason::PoolLimit, message, "wait for other tasks to end"));
        }
        let possible = around.members.iter().filter(|member| is_allowed(around, standing, member));
        let mut away: Vec<&str> = Vec::new();
        for member in possible {
            if member.is_answering() {
                return None;
            }
            away.push(&member.name);
        }
        let message =
            format!("only member {} may be able to run it, and is away", away.join(" or "));
        Some(explanation(Reason::NoNodeFits, message, "see `rota members`"))
    }
}

/// Whether the class may be served: every member that answers has said what room it has, or the
/// time for that has passed.
fn is_measured(class: &Class, around: &Surroundings) -> bool {
    let mut members = around.members.iter().enumerate();
    class.since + FIRST_SURVEY_TIME <= around.now
        || members.all(|(index, member)| !member.is_answering() || class.rooms.contains_key(&index))
}
