//! Choosing the members for a job's units that are at none.

use rota_model::config::{FederationPolicy, Splitter};
use rota_model::view::Reason;
use rota_model::{JobId, Name};
use rota_protocol::calls::Room;

use super::limits::Allowance;
use super::messages::{Effect, Order, Standing, Surroundings};
use super::state::Dispatcher;
use crate::ranges::LONGEST_RANGE;
use crate::weights::weight;
use crate::{Member, Split, apportion, route};

/// How far a job has been served.
#[derive(PartialEq, Eq)]
pub(super) enum Served {
    /// It can use no more until its standing, or a member's state, changes.
    Fully,
    /// A limit holds it back, and with it the rest of its class.
    UpToLimit,
}

/// The members as one job sees them.
struct Choices {
    /// Only those that it may use now are active.
    members: Vec<Member>,
    rooms: Vec<Room>,
}

impl Dispatcher {
    /// Orders parts until each member has as many of the job's units as it should have for now.
    pub(super) fn serve(
        &mut self,
        around: &Surroundings,
        job: JobId,
        effects: &mut Vec<Effect>,
    ) -> Served {
        loop {
            let standing = &self.jobs[&job].standing;
            if standing.unassigned == 0 {
                return Served::Fully;
            }
            let has_nowhere =
                !around.members.iter().any(|member| is_allowed(around, standing, member));
            if has_nowhere && !standing.refused_by.is_empty() {
                let entry = self.jobs.get_mut(&job).expect("the job is known");
                entry.standing.unassigned = 0;
                entry.order(job, Order::Fail, effects);
                return Served::Fully;
            }
            let wanted = units_wanted(standing);
            let allowed = self.allowance(around, standing).units;
            if wanted > 0 && allowed == 0 {
                return Served::UpToLimit;
            }
            let choices = self.choices(around, job);
            let Some(home) = self.choose_home(around, job, &choices) else {
                self.order_wait(job, Reason::NoNodeFits, effects);
                return Served::Fully;
            };
            let mut left = wanted.min(allowed);
            let counts = self.counts(around, job, &choices, home, left);
            if left == 0 || counts.iter().all(|&count| count == 0) {
                return Served::Fully;
            }
            self.jobs.get_mut(&job).expect("the job is known").standing.home =
                Some(around.members[home].name.clone());
            for (member, count) in counts.into_iter().enumerate() {
                let units = count.min(left);
                left -= units;
                self.hand_out(around, job, member, units, effects);
            }
        }
    }

    pub(super) fn allowance(&self, around: &Surroundings, standing: &Standing) -> Allowance {
        let counts_as_new = standing.open() == 0 && standing.booking.is_none();
        self.usage.allowance(around.config, &standing.class, counts_as_new)
    }

    /// Tells a job that is at no member why, unless it knows.
    pub(super) fn order_wait(&mut self, job: JobId, reason: Reason, effects: &mut Vec<Effect>) {
        let entry = self.jobs.get_mut(&job).expect("the job is known");
        if entry.standing.open() == 0 && entry.standing.reason != Some(reason) {
            entry.standing.reason = Some(reason);
            entry.order(job, Order::Wait(reason), effects);
        }
    }

    /// Orders one part, unless it would be empty.
    pub(super) fn hand_out(
        &mut self,
        around: &Surroundings,
        job: JobId,
        member: usize,
        units: u64,
        effects: &mut Vec<Effect>,
    ) {
        if units == 0 {
            return;
        }
        let entry = self.jobs.get_mut(&job).expect("the job is known");
        let name = around.members[member].name.clone();
        self.surveys[member].note_sent(around.now, member, &self.classes[&entry.class], units);
        let standing = &mut entry.standing;
        self.usage.add(&standing.class, standing.open(), units);
        standing.unassigned -= units;
        let tally = standing.tallies.entry(name.clone()).or_default();
        tally.handed += units;
        tally.open += units;
        let home = standing.home.clone().unwrap_or(name.clone());
        entry.order(job, Order::HandOut { member: name, units, home }, effects);
    }

    /// The members that the job may go to now, and their room for it.
    ///
    /// A member whose nodes could never run the job is left out, unless that is true of them all.
    /// The member then refuses the job with its own reason, or keeps it for nodes that may yet come.
    fn choices(&self, around: &Surroundings, job: JobId) -> Choices {
        let entry = &self.jobs[&job];
        let class = &self.classes[&entry.class];
        let surveys = self.surveys.iter().enumerate();
        let rooms: Vec<Room> = surveys.map(|(member, survey)| survey.room(member, class)).collect();
        let mut members = around.members.to_vec();
        for member in &mut members {
            member.active = member.is_answering() && is_allowed(around, &entry.standing, member);
        }
        narrow(&mut members, |member| rooms[member].when_idle > 0);
        Choices { members, rooms }
    }

    /// The job's home: the member with its reservation, or else the home that an array already has,
    /// or else the one that the policy picks.
    fn choose_home(
        &mut self,
        around: &Surroundings,
        job: JobId,
        choices: &Choices,
    ) -> Option<usize> {
        let standing = &self.jobs[&job].standing;
        let index_of = |name: &Name| around.members.iter().position(|member| member.name == *name);
        if let Some(holder) =
            standing.booking.as_ref().and_then(|booking| index_of(&booking.member))
        {
            return around.members[holder].is_answering().then_some(holder);
        }
        let kept = standing.home.as_ref().and_then(index_of).filter(|_| !standing.is_one_unit);
        if let Some(home) = kept.filter(|&home| choices.members[home].active) {
            return Some(home);
        }
        let policy = policy_of(around, standing);
        let mut members = choices.members.clone();
        if !policy.has_fixed_homes() {
            narrow(&mut members, |member| choices.rooms[member].now > 0);
        }
        let routed = route(policy, &members, around.places, &standing.prefer, &mut self.rng);
        routed.or(members.iter().position(|member| member.active))
    }

    /// How many more units each member should get now, if `left` may go out.
    fn counts(
        &mut self,
        around: &Surroundings,
        job: JobId,
        choices: &Choices,
        home: usize,
        left: u64,
    ) -> Vec<u64> {
        let standing = &self.jobs[&job].standing;
        let policy = policy_of(around, standing);
        let Choices { members, rooms } = choices;
        let tallies: Vec<_> = members.iter().map(|member| standing.tally(&member.name)).collect();
        let of_active = |measure: fn(&Room) -> u64| -> Vec<u128> {
            let measured = members.iter().zip(rooms);
            measured
                .map(|(member, room)| if member.active { measure(room).into() } else { 0 })
                .collect()
        };
        let mut shares = vec![0; members.len()];

        let stays_home = standing.is_one_unit || standing.booking.is_some();
        if stays_home {
            shares[home] = left as u32;
        } else if policy.splits_by_room_alone() && standing.prefer.is_empty() {
            // Free room is filled first. After that, each member gets a range to queue behind it.
            let free = of_active(|room| room.now);
            let to_fill = free.iter().sum::<u128>().min(left.into());
            if to_fill > 0 {
                let counts = apportion(to_fill as u32, &free).into_iter();
                return counts.map(|count| u64::from(count).min(LONGEST_RANGE)).collect();
            }
            let mut sizes = of_active(|room| room.when_idle.max(1));
            for (member, size) in sizes.iter_mut().enumerate() {
                let needs_more = tallies[member].next_range(rooms[member].when_idle, 1) > 0;
                if !needs_more {
                    *size = 0;
                }
            }
            if sizes.iter().any(|&size| size > 0) {
                shares = apportion(left as u32, &sizes);
            }
        } else {
            let mut by_room = members.clone();
            for (member, room) in by_room.iter_mut().zip(rooms) {
                member.headroom = member.headroom.and(Some(room.now));
            }
            let handed: Vec<u64> = tallies.iter().map(|tally| tally.handed).collect();
            let unassigned = standing.unassigned as u32;
            match Split::new(policy, &by_room, around.places, home) {
                Ok(split) => {
                    shares = split.deal(&handed, unassigned, &standing.prefer, &mut self.rng)
                }
                Err(_) => shares[home] = unassigned,
            }
        }
        let range = |member: usize| {
            tallies[member].next_range(rooms[member].when_idle, shares[member].into())
        };
        (0..members.len()).map(range).collect()
    }
}

/// How many of its units the job itself would let go out.
pub(super) fn units_wanted(standing: &Standing) -> u64 {
    let most = standing.max_running.map_or(u64::MAX, u64::from);
    standing.unassigned.min(most.saturating_sub(standing.open()))
}

pub(super) fn policy_of<'a>(
    around: &Surroundings<'a>,
    standing: &Standing,
) -> &'a FederationPolicy {
    around.config.federation_of(Some(&standing.class.pool))
}

/// Whether the job may go to this member, now or once that answers.
pub(super) fn is_allowed(around: &Surroundings, standing: &Standing, member: &Member) -> bool {
    let policy = policy_of(around, standing);
    let goes_whole = standing.is_one_unit || policy.splitter == Splitter::Home;
    let weights = if goes_whole { policy.for_routing() } else { policy.weights.as_ref() };
    let is_holder = standing.booking.as_ref().is_some_and(|booking| booking.member == member.name);
    around.config.members.contains_key(&member.name)
        && !standing.refused_by.contains(&member.name)
        && (is_holder || weight(weights, member) > 0)
}

/// Keeps only the active members that are better, if any is.
fn narrow(members: &mut [Member], is_better: impl Fn(usize) -> bool) {
    if members.iter().enumerate().any(|(index, member)| member.active && is_better(index)) {
        for (index, member) in members.iter_mut().enumerate() {
            member.active &= is_better(index);
        }
    }
}
