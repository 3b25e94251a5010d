//! Taking units that wait at one member to another that has room.

use std::time::Duration;

use rota_model::config::Splitter;
use rota_model::{JobId, Name};

use super::class::ClassId;
use super::handing_out::{is_allowed, policy_of, units_wanted};
use super::messages::{Effect, Order, Standing, Surroundings};
use super::state::Dispatcher;
use crate::Member;
use crate::ranges::LONGEST_RANGE;

/// How many of a class's waiting jobs, from the first, are looked at after one measurement.
const JOBS_LOOKED_AT: usize = 1024;
/// A member gets this many times its room, so that it does not stand idle until the next move.
const MOVED_PER_ROOM: u64 = 2;
/// The pause after a move. It doubles with each that does not help: a member may have room that it
/// keeps for a job of its own, and each move costs a job its place in a queue.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MOST_DOUBLINGS: u32 = 10;

impl Dispatcher {
    /// Finds work of the class for a member that has just been measured.
    pub(super) fn move_to(
        &mut self,
        around: &Surroundings,
        id: ClassId,
        member: usize,
        effects: &mut Vec<Effect>,
    ) {
        let target = &around.members[member];
        let class = &self.classes[&id];
        let mut room = self.surveys[member].room(member, class).now.saturating_mul(MOVED_PER_ROOM);
        let jobs = class.waiting.iter().take(JOBS_LOOKED_AT).map(|rank| rank.job);
        for job in jobs.collect::<Vec<JobId>>() {
            let entry = &self.jobs[&job];
            let standing = &entry.standing;
            let is_holder =
                standing.booking.as_ref().is_some_and(|held| held.member == target.name);
            // Units that left their reservation's member, and still wait, go back even if it is full.
            let most = if is_holder { LONGEST_RANGE } else { room.min(LONGEST_RANGE) };
            let is_free = !standing.is_moving && entry.next_move <= around.now;
            let waits_there_too = standing.tally(&target.name).waiting > 0 && !is_holder;
            if most == 0 || !is_free || waits_there_too {
                continue;
            }
            if !target.is_answering() || !is_allowed(around, standing, target) {
                continue;
            }
            let Some(from) = self.source(around, job, &target.name) else { continue };

            // Units that are at no member need not be taken back.
            let fresh = units_wanted(standing).min(self.allowance(around, standing).units);
            let units = if fresh > 0 && !is_holder {
                let units = fresh.min(most);
                self.hand_out(around, job, member, units, effects);
                units
            } else {
                let units = standing.tally(&from).waiting.min(most);
                self.order_move(around, job, from, member, units, effects);
                units
            };
            room = room.saturating_sub(units);
        }
    }

    /// The member at which most of the job waits, of those that it may leave.
    fn source(&self, around: &Surroundings, job: JobId, target: &Name) -> Option<Name> {
        let entry = &self.jobs[&job];
        let class = &self.classes[&entry.class];
        let standing = &entry.standing;
        let may_be_left = |&(index, member): &(usize, &Member)| {
            let cannot_run_it = self.surveys[index].room(index, class).when_idle == 0;
            let is_dropped = !around.config.members.contains_key(&member.name);
            member.name != *target
                && !member.timed_out
                && standing.tally(&member.name).waiting > 0
                && (follows_room(around, standing)
                    || is_dropped
                    || cannot_run_it && standing.booking.is_none())
        };
        let sources = around.members.iter().enumerate().filter(may_be_left);
        let fullest = sources.max_by_key(|(_, member)| standing.tally(&member.name).waiting);
        fullest.map(|(_, member)| member.name.clone())
    }

    fn order_move(
        &mut self,
        around: &Surroundings,
        job: JobId,
        from: Name,
        member: usize,
        units: u64,
        effects: &mut Vec<Effect>,
    ) {
        let entry = self.jobs.get_mut(&job).expect("the job is known");
        self.surveys[member].note_sent(around.now, member, &self.classes[&entry.class], units);
        entry.standing.is_moving = true;
        entry.next_move = around.now + FIRST_PAUSE * (1 << entry.moves.min(MOST_DOUBLINGS));
        entry.moves += 1;
        let to = around.members[member].name.clone();
        entry.order(job, Order::Move { from, to, units }, effects);
    }
}

/// Whether a job goes where there is room, and not where an admin's weights or a reservation put it.
fn follows_room(around: &Surroundings, standing: &Standing) -> bool {
    let policy = policy_of(around, standing);
    match &standing.booking {
        Some(booking) => booking.is_for_deadline && !policy.has_fixed_homes(),
        None if standing.is_one_unit => !policy.has_fixed_homes(),
        None => policy.splitter != Splitter::Home && policy.alpha() > 0.0,
    }
}
