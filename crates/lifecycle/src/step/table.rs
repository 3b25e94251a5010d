//! An attempt's steps: their numbers, their order, and what they hold.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use rota_model::step::{Layout, MOST_STEPS, StepSpec, StepView};
use rota_model::units::Milli;
use rota_model::view::Reason;
use rota_model::{Moment, TaskIndex, Timestamp};
use rota_protocol::step::{RankTag, Share, StepOutcome, StepPlan, StepProgress};
use rota_protocol::{Failure, failure};
use uuid::Uuid;

use super::placement::{Place, explain_refusal, place};
use super::state::{Promise, Rank, Step, Watcher};
use super::world::MpiWorld;
use crate::allocation::{Host, Slot};
use crate::job::Effect;
use crate::records::StepTally;
use crate::reply::Reply;

/// The number of the first rank's process. Lone commands draw theirs at random.
const FIRST_PROCESS: u32 = 1 << 31;
/// How long a step keeps its room without starting its ranks.
const PROMISE_TIME: Duration = Duration::from_secs(30);
/// How many ended steps are remembered, so that a watcher who comes late need not read the store.
const OUTCOMES_KEPT: usize = 32;
/// Steps that may wait for room in one attempt.
const MOST_WAITING: usize = 10_000;

/// All that an attempt knows of steps, MPI and its socket. It has none of this until it needs it.
pub(crate) struct Steps {
    /// The task under which its steps are listed.
    task: TaskIndex,
    /// Its `open` is what the store had at the last restart.
    tally: StepTally,
    /// Those that hold room, by number.
    active: BTreeMap<u32, Step>,
    by_key: HashMap<Uuid, u32>,
    /// The number of each active step, by that of its first rank's process.
    by_process: BTreeMap<u32, u32>,
    /// What they hold of each host, by its member.
    taken: HashMap<u32, Share>,
    waiting: VecDeque<RoomRequest>,
    ended: VecDeque<(Uuid, StepOutcome)>,
    /// The world of the gang's own ranks.
    pub(crate) gang_world: Option<Box<MpiWorld>>,
    /// Connections through the allocation's socket, which end when they are answered.
    pub(crate) connections: Vec<Reply<()>>,
}

/// A step that wants room.
pub(crate) struct RoomRequest {
    pub(crate) key: Uuid,
    pub(crate) spec: StepSpec,
    pub(crate) reply: Reply<Option<Result<StepPlan, Failure>>>,
}

impl Steps {
    /// `stored` counts only if it is of this attempt.
    pub(crate) fn new(task: TaskIndex, attempt: u32, stored: Option<&StepTally>) -> Self {
        let fresh = StepTally { attempt, next_process: FIRST_PROCESS, ..StepTally::default() };
        Self {
            task,
            tally: stored.filter(|tally| tally.attempt == attempt).cloned().unwrap_or(fresh),
            active: BTreeMap::new(),
            by_key: HashMap::default(),
            by_process: BTreeMap::new(),
            taken: HashMap::default(),
            waiting: VecDeque::new(),
            ended: VecDeque::new(),
            gang_world: None,
            connections: Vec::new(),
        }
    }

    /// What to store. A step whose nodes have not reported since a restart stays open.
    pub(crate) fn tally(&self) -> StepTally {
        let mut tally = self.tally.clone();
        tally.open.extend(self.active.keys());
        tally
    }

    /// What the latest step to run out of memory said.
    pub(crate) fn out_of_memory(&self) -> Option<&String> {
        self.tally.out_of_memory.as_ref()
    }

    pub(crate) fn numbers(&self) -> Vec<u32> {
        self.active.keys().copied().collect()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut Step> {
        self.active.get_mut(&number)
    }

    pub(crate) fn number_of(&self, key: Uuid) -> Option<u32> {
        self.by_key.get(&key).copied()
    }

    pub(crate) fn recent_outcome(&self, key: Uuid) -> Option<&StepOutcome> {
        self.ended.iter().find(|(ended, _)| *ended == key).map(|(_, outcome)| outcome)
    }

    /// The step and the rank whose process this is.
    pub(crate) fn owner_of(&mut self, slot: Slot) -> Option<(&mut Step, u32)> {
        let (_, number) = self.by_process.range(..=slot.step).next_back()?;
        let step = self.active.get_mut(number)?;
        let rank = step.rank_in(slot)?;
        Some((step, rank))
    }

    /// Answers a request, now or when there is room for it.
    pub(crate) fn request_room(
        &mut self,
        request: RoomRequest,
        hosts: &[Host],
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let RoomRequest { key, spec, .. } = &request;
        let has_lapsed =
            |step: &&Step| step.promise.as_ref().is_some_and(|promise| promise.until <= now);
        let lapsed = self.active.values().filter(has_lapsed).map(|step| step.view.number);
        for number in lapsed.collect::<Vec<_>>() {
            self.withdraw(number, effects);
        }

        let answer = if let Some(step) = self.number_of(*key).map(|number| &self.active[&number]) {
            let plan = step.promise.as_ref().map(|promise| promise.plan.clone());
            plan.ok_or_else(|| failure!(Refused, "that step has been started already"))
        } else if place(spec, hosts, |_| Share::default()).is_none() {
            Err(failure!(Refused, "{}", explain_refusal(spec, hosts)))
        } else if let Some(earlier) = self.waiting.iter_mut().find(|earlier| earlier.key == *key) {
            // The caller has asked again, and keeps its place.
            let earlier = std::mem::replace(earlier, request);
            effects.push(Effect::Answer(earlier.reply.with(None)));
            return self.serve_waiting(hosts, now, effects);
        } else {
            self.waiting.retain(|request| !request.reply.is_abandoned());
            if self.waiting.len() < MOST_WAITING {
                self.waiting.push_back(request);
                return self.serve_waiting(hosts, now, effects);
            }
            Err(failure!(Refused, "{MOST_WAITING} steps wait already; start fewer at once"))
        };
        effects.push(Effect::Answer(request.reply.with(Some(answer))));
    }

    /// Gives room to each waiting step that fits, oldest first.
    pub(crate) fn serve_waiting(&mut self, hosts: &[Host], now: Moment, effects: &mut Vec<Effect>) {
        for request in std::mem::take(&mut self.waiting) {
            // Steps of one loop are alike, so one refusal passes over them all.
            let is_like_the_last = self
                .waiting
                .back()
                .is_some_and(|last| !last.reply.is_abandoned() && last.spec == request.spec);
            let taken = |host: &Host| self.taken.get(&host.member).copied().unwrap_or_default();
            let may_fit = !is_like_the_last && !request.reply.is_abandoned();
            match may_fit.then(|| place(&request.spec, hosts, taken)).flatten() {
                Some(places) => {
                    let plan = self.promise_room(request.key, request.spec, &places, hosts, now);
                    effects.push(Effect::Answer(request.reply.with(Some(plan))));
                }
                None => self.waiting.push_back(request),
            }
        }
    }

    fn promise_room(
        &mut self,
        key: Uuid,
        spec: StepSpec,
        places: &[Place],
        hosts: &[Host],
        now: Moment,
    ) -> Result<StepPlan, Failure> {
        let StepTally { attempt, next_number: number, next_process: first_log, .. } = self.tally;
        let Some(next_process) = first_log.checked_add(spec.ranks).filter(|_| number < MOST_STEPS)
        else {
            return Err(failure!(Refused, "the job has had {number} steps, and can have no more"));
        };
        self.tally.next_number += 1;
        self.tally.next_process = next_process;

        let layout = Layout::of(places.iter().map(|place| &hosts[place.host].node));
        let view = StepView {
            task: self.task,
            attempt,
            number,
            name: spec.name.clone(),
            nodes: layout.nodes.clone(),
            ranks: spec.ranks,
            cpus: Milli(u64::from(spec.ranks) * u64::from(spec.cpus_per_rank.max(1)) * 1000),
            first_log,
            ..StepView::default()
        };
        let gpus = places.iter().map(|place| place.visible_gpus).collect();
        let mut node_cpus = vec![0; layout.nodes.len()];
        for (place, &node) in places.iter().zip(&layout.node_of_rank) {
            node_cpus[node as usize] = hosts[place.host].cpus();
        }
        let plan = StepPlan { attempt, number, layout, node_cpus, gpus, first_log };
        let mut step = Step::new(key, view, spec.stops_on_failure);
        let until = now + PROMISE_TIME;
        step.promise = Some(Box::new(Promise { spec, plan: plan.clone(), until }));
        self.insert(step);
        for (place, rank) in places.iter().zip(0..) {
            self.add_rank(
                number,
                rank,
                Rank { member: hosts[place.host].member, holds: place.holds },
            );
        }
        Ok(plan)
    }

    fn insert(&mut self, step: Step) {
        let StepView { number, first_log, .. } = step.view;
        self.by_key.insert(step.key, number);
        self.by_process.insert(first_log, number);
        self.active.insert(number, step);
    }

    fn add_rank(&mut self, number: u32, rank: u32, place: Rank) {
        self.taken.entry(place.member).or_default().add(place.holds);
        self.active.get_mut(&number).expect("the step is active").ranks.insert(rank, place);
    }

    /// Takes in a rank that a node has reported, and says whether it did. It does not if the step's
    /// end is stored already, or if the rank contradicts those that have been found.
    pub(crate) fn adopt(&mut self, tag: &RankTag, slot: Slot, started_at: Timestamp) -> bool {
        let first_log = slot.step.checked_sub(tag.rank).filter(|_| tag.rank < tag.size);
        let Some(first_log) = first_log.filter(|first| first.checked_add(tag.size).is_some())
        else {
            return false;
        };
        if let Some(step) = self.active.get(&tag.step) {
            let is_same = step.key == tag.key && step.view.first_log == first_log;
            if !is_same || step.promise.is_some() || step.ranks.contains_key(&tag.rank) {
                return false;
            }
        } else {
            let is_known =
                self.by_key.contains_key(&tag.key) || self.by_process.contains_key(&first_log);
            let is_open = self.tally.open.remove(&tag.step) || tag.step >= self.tally.next_number;
            if is_known || !is_open || tag.step >= MOST_STEPS {
                return false;
            }
            // Lower numbers may still be reported.
            self.tally.open.extend(self.tally.next_number..tag.step);
            self.tally.next_number = self.tally.next_number.max(tag.step + 1);
            self.tally.next_process = self.tally.next_process.max(first_log + tag.size);
            let view = StepView {
                task: self.task,
                attempt: self.tally.attempt,
                started_at: Some(started_at),
                first_log,
                ..StepView::default()
            };
            self.insert(Step::from_tag(tag, view));
        }
        self.add_rank(tag.step, tag.rank, Rank { member: slot.rank, holds: tag.holds });
        true
    }

    /// Gives up a step whose ranks have not been started.
    pub(crate) fn withdraw(&mut self, number: u32, effects: &mut Vec<Effect>) {
        let step = self.remove(number);
        let not_begun = |watcher: Watcher| watcher.reply.with(Some(StepProgress::NotBegun));
        effects.extend(step.watchers.into_iter().map(not_begun).map(Effect::Answer));
    }

    /// Frees what a step holds.
    pub(crate) fn remove(&mut self, number: u32) -> Step {
        let step = self.active.remove(&number).expect("the step is active");
        self.by_key.remove(&step.key);
        self.by_process.remove(&step.view.first_log);
        for rank in step.ranks.values() {
            self.taken.get_mut(&rank.member).expect("a rank's share is counted").remove(rank.holds);
        }
        step
    }

    pub(crate) fn remember(&mut self, key: Uuid, outcome: StepOutcome) {
        if outcome.view.reason == Some(Reason::OutOfMemory) {
            let StepView { number, message, .. } = &outcome.view;
            let cause = message.as_deref().unwrap_or("it ran out of memory");
            self.tally.out_of_memory = Some(format!("in step {number}, {cause}"));
        }
        if self.ended.len() == OUTCOMES_KEPT {
            self.ended.pop_front();
        }
        self.ended.push_back((key, outcome));
    }

    /// Tells the steps that wait that their task no longer takes any.
    pub(crate) fn refuse_waiting(&mut self, effects: &mut Vec<Effect>) {
        effects
            .extend(self.waiting.drain(..).map(|request| Effect::Answer(request.reply.with(None))));
    }

    pub(crate) fn check_invariants(&self) {
        let mut taken: HashMap<u32, Share> = HashMap::default();
        for (number, step) in &self.active {
            assert!(*number < self.tally.next_number && !self.tally.open.contains(number));
            assert_eq!(self.number_of(step.key), Some(*number));
            for rank in step.ranks.values() {
                taken.entry(rank.member).or_default().add(rank.holds);
            }
        }
        assert_eq!(self.by_key.len(), self.active.len());
        assert_eq!(self.by_process.len(), self.active.len());
        for (member, share) in &self.taken {
            assert_eq!(*share, taken.get(member).copied().unwrap_or_default());
        }
    }
}
