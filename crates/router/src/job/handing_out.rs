//! Making parts, and choosing the member for each.

use std::collections::BTreeSet;

use fastrand::Rng;
use rota_federation::{Split, Tally, route};
use rota_model::config::{Config, FederationPolicy};
use rota_model::view::Reason;
use rota_model::{Amount, Name, TaskSet};
use uuid::Uuid;

use super::state::{RoutedJob, Tracker};
use crate::members::Members;
use crate::records::Part;

impl RoutedJob {
    /// Makes parts until each member has as many of its tasks as it should have for now.
    pub(super) fn hand_out(&mut self, members: &Members, config: &Config) {
        let policy = config.federation_of(self.job.record.spec.pool.as_ref());
        loop {
            let is_blocked = self.job.blocked_by(&self.parents).is_some();
            if is_blocked || self.job.progress.cancelling || self.tasks_to_assign() == 0 {
                return;
            }
            let counts = self.next_counts(members, policy);
            if counts.iter().all(|&count| count == 0) {
                return;
            }
            for (member, count) in members.all.iter().zip(counts) {
                self.make_part(&member.client.name, count);
            }
        }
    }

    /// How many more tasks each member should get now.
    fn next_counts(&mut self, members: &Members, policy: &FederationPolicy) -> Vec<u64> {
        let mut counts = vec![0; members.all.len()];
        let task_size = self.job.record.spec.shape.resources.amount;
        let survey = self.survey(members, task_size);
        let reserved_at = self.reserved.as_ref().map(|(member, _)| member);
        let holder = active_index(&survey, reserved_at);
        let Some(home) = holder.or_else(|| self.choose_home(members, policy, &survey)) else {
            self.fail_if_all_have_refused(&survey);
            return counts;
        };
        self.spread.home = Some(survey[home].name.clone());
        let left = self.tasks_to_assign();
        if self.job.record.is_one_unit() {
            counts[home] = left;
            return counts;
        }

        let spec = &self.job.record.spec;
        let tallies: Vec<Tally> = survey.iter().map(|member| self.tally(&member.name)).collect();
        let places = members.places.borrow();
        let mut shares = vec![0; survey.len()];
        match Split::new(policy, &survey, &places, home) {
            // A reserved job runs whole where its reservation is.
            Ok(split) if holder.is_none() => {
                let handed: Vec<u64> = tallies.iter().map(|tally| tally.handed).collect();
                shares = split.deal(&handed, left as u32, &spec.prefer, &mut Rng::new());
            }
            _ => shares[home] = left as u32,
        }

        let at_members: u64 = tallies.iter().map(|tally| tally.open).sum();
        let mut allowed = spec.max_running.map_or(u64::MAX, u64::from).saturating_sub(at_members);
        for (index, member) in members.all.iter().enumerate() {
            let wanted = tallies[index].next_range(member.slots(task_size), shares[index].into());
            counts[index] = wanted.min(allowed);
            allowed -= counts[index];
        }
        counts
    }

    /// A member that has refused the job counts as inactive.
    fn survey(&self, members: &Members, task_size: Amount) -> Vec<rota_federation::Member> {
        let mut survey = members.survey(task_size);
        for member in &mut survey {
            member.active &= !self.refusals.contains_key(&member.name);
        }
        survey
    }

    /// The home that it has, while that is active, or else the one that the policy picks.
    fn choose_home(
        &self,
        members: &Members,
        policy: &FederationPolicy,
        survey: &[rota_federation::Member],
    ) -> Option<usize> {
        active_index(survey, self.spread.home.as_ref()).or_else(|| {
            let by_free_memory = self.survey(members, Amount::ZERO);
            let prefer = &self.job.record.spec.prefer;
            route(policy, &by_free_memory, &members.places.borrow(), prefer, &mut Rng::new())
        })
    }

    /// It waits instead while a member that has not refused it is merely silent.
    fn fail_if_all_have_refused(&mut self, survey: &[rota_federation::Member]) {
        let may_yet_be_taken = survey.iter().any(|member| member.active && member.timed_out);
        if !self.refusals.is_empty() && !may_yet_be_taken {
            let causes: Vec<&str> = self.refusals.values().map(String::as_str).collect();
            self.job.progress.fail(Reason::LaunchFailed, causes.join("; "));
        }
    }

    fn tally(&self, member: &Name) -> Tally {
        let parts = self.spread.parts.iter().filter(|(_, part)| part.member == *member);
        let open = parts.map(|(key, _)| self.trackers[key].open.len() as u64).sum();
        Tally { handed: self.spread.handed.get(member).copied().unwrap_or(0), open }
    }

    fn make_part(&mut self, member: &Name, count: u64) {
        let open: BTreeSet<u32> = (0..count).map_while(|_| self.assign_next()).collect();
        let indexes = open.iter().map(|&position| self.job.index_at(position));
        let (Some(tasks), Some(last)) = (TaskSet::of(indexes), open.last()) else { return };
        self.job.progress.mark = self.job.progress.mark.max(last + 1);
        *self.spread.handed.entry(member.clone()).or_default() += open.len() as u64;
        let key = Uuid::new_v4();
        self.spread.parts.insert(key, Part { member: member.clone(), tasks, job: None });
        self.trackers.insert(key, Tracker::new(open));
    }
}

fn active_index(survey: &[rota_federation::Member], name: Option<&Name>) -> Option<usize> {
    survey.iter().position(|member| member.active && Some(&member.name) == name)
}
