//! One schedule's steps. Each run is submitted under a key made of its time, so a step that a crash
//! cuts short can be taken again.

use std::time::Duration;

use rota_lifecycle::registry::key_digest;
use rota_model::pipeline::Pipeline;
use rota_model::schedule::{Calendar, Missed, Overlap, RunOutcome, ScheduleView, ScheduledRun};
use rota_model::{JobId, ScheduleId, Timestamp};
use rota_protocol::calls::{AddSchedule, ScheduleChange};
use rota_protocol::handshake::{Basis, Caller};
use rota_protocol::{Code, Failure, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::peers::{MINUTE, SchedulePeers};
use crate::clock::zone_named;
use crate::messages::{Maker, Notification, Subject, ToAccess, ToDirectory, ToNotifier};
use crate::request::request;
use crate::store::{keys, put};
use crate::submission::AdmittedPipeline;
use crate::tags;

/// A run that starts within this of its time is not a missed one.
const PUNCTUAL: Duration = Duration::from_secs(5 * 60);
/// How often a booking that was refused is tried again.
const BOOKING_PERIOD: Duration = Duration::from_secs(5 * 60);
const RUNS_KEPT: usize = 10;
const OVERLAPPED: &str = "the run before had not ended";

/// A schedule as it is stored. Its pipeline is a record of its own.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Schedule {
    pub(super) view: ScheduleView,
    owner: Caller,
    /// What its owner's rights rest on.
    #[serde(default)]
    basis: Basis,
    /// Of the call that added it, by which a repeat of that is known.
    nonce: Option<Uuid>,
    /// The jobs of the last run that was submitted.
    last_jobs: Vec<JobId>,
    /// When next to try to book the coming run.
    #[serde(skip)]
    next_booking: Timestamp,
    /// A step has failed, and the next try must wait until then.
    #[serde(skip)]
    pub(super) not_before: Timestamp,
    /// Why the run that is due has had to wait, if that was its user's allowance.
    #[serde(skip)]
    held_back: Option<String>,
}

impl Schedule {
    /// Stores a new schedule. It is refused if its first run would be.
    pub(super) async fn add(
        peers: &SchedulePeers,
        id: ScheduleId,
        owner: Caller,
        call: &AddSchedule,
    ) -> Result<Self, Failure> {
        let view = ScheduleView {
            id,
            name: call.pipeline.name.clone(),
            user: owner.user.clone(),
            timetable: call.timetable.clone(),
            ..ScheduleView::default()
        };
        let mut schedule = Self {
            view,
            basis: owner.basis,
            owner,
            nonce: call.nonce,
            last_jobs: Vec::new(),
            next_booking: Timestamp::default(),
            not_before: Timestamp::default(),
            held_back: None,
        };
        schedule.move_to(schedule.calendar()?.after(peers.clock.wall()));
        schedule.admit_and_book(peers, &call.pipeline).await?;
        let changes = vec![
            put(keys::LAST_SCHEDULE.to_vec(), &id),
            put(keys::numbered(keys::PIPELINES, id.0), &call.pipeline),
            schedule.record(),
        ];
        let stored = peers.storage.commit(changes).await;
        if let (Err(_), Some(reservation)) = (&stored, schedule.view.reservation) {
            // A cancel would be refused too, while the store is failing. This waits for the store.
            peers.submitter.backend.end_reservation(reservation);
        }
        stored.map(|()| schedule)
    }

    pub(super) fn is_repeated_by(&self, caller: &Caller, call: &AddSchedule) -> bool {
        self.nonce.is_some() && self.nonce == call.nonce && self.view.user == caller.user
    }

    /// Stores a change, and gives the schedule unless that removed it. A run that has been
    /// submitted goes on.
    pub(super) async fn change(
        mut self,
        peers: &SchedulePeers,
        caller: &Caller,
        change: ScheduleChange,
    ) -> Result<Option<Self>, Failure> {
        if change == ScheduleChange::Resume && caller.user == self.owner.user {
            self.owner.role = caller.role;
            self.basis = caller.basis;
        }
        let was_paused = self.view.paused;
        self.view.paused = change != ScheduleChange::Resume;
        if self.view.paused {
            self.cancel_booking(peers).await;
        } else if was_paused {
            self.move_to(self.calendar()?.after(peers.clock.wall()));
        }
        if change == ScheduleChange::Remove {
            let delete = |table| Change::Delete(keys::numbered(table, self.view.id.0));
            peers.storage.commit(vec![delete(keys::SCHEDULES), delete(keys::PIPELINES)]).await?;
            return Ok(None);
        }
        peers.storage.commit(vec![self.record()]).await?;
        Ok(Some(self))
    }

    /// When it next has something to do: a run, or the booking of one.
    pub(super) fn wakeup(&self) -> Timestamp {
        let needs_booking = self.view.timetable.by.is_some() && self.view.reservation.is_none();
        let booking = if needs_booking { self.next_booking } else { Timestamp::NEVER };
        self.view.next_run.min(booking).max(self.not_before)
    }

    /// Does what is due, and stores that.
    pub(super) async fn advance(&mut self, peers: &SchedulePeers) -> Result<(), Failure> {
        let pipeline = self.pipeline(peers).await?;
        if self.check_rights(peers).await?.is_err() {
            return self.pause_for_want_of_rights(peers).await;
        }
        let now = peers.clock.wall();
        if now < self.view.next_run {
            self.book_ahead(peers, &pipeline, now).await
        } else {
            self.run(peers, &pipeline, now).await
        }
    }

    /// Submits one more run, which has no deadline and leaves the calendar's runs as they are.
    pub(super) async fn run_by_hand(
        &mut self,
        peers: &SchedulePeers,
        nonce: Option<Uuid>,
    ) -> Result<ScheduledRun, Failure> {
        let pipeline = self.pipeline(peers).await?;
        self.check_rights(peers).await??;
        let name = format!("{} {}", self.view.id, nonce.unwrap_or_else(Uuid::new_v4));
        let key = key_digest(&self.owner.user, "schedule", name.as_bytes());
        let now = peers.clock.wall();
        let run_from = |first| ScheduledRun { by_hand: true, ..submitted(now, first, &pipeline) };
        if let Some(first) = peers.submitter.submitted_before(Some(key)).await? {
            return Ok(run_from(first));
        }
        peers.take_allowance(&self.owner.user, pipeline.jobs.len())?;
        let Some(admitted) = self.admit_run(peers, &pipeline).await? else {
            return Err(failure!(Refused, "{OVERLAPPED}; wait for that, or cancel it"));
        };
        let run = run_from(peers.submitter.store(&self.owner, admitted.jobs, Some(key)).await?);
        self.remember(run.clone());
        peers.storage.persist(vec![self.record()]).await;
        Ok(run)
    }

    async fn pipeline(&self, peers: &SchedulePeers) -> Result<Pipeline, Failure> {
        let stored = peers.storage.get(keys::numbered(keys::PIPELINES, self.view.id.0)).await?;
        stored.ok_or_else(|| failure!(Unavailable, "the store has lost its pipeline"))
    }

    /// Takes up its owner's present rights. The inner error says that those have ended.
    async fn check_rights(
        &mut self,
        peers: &SchedulePeers,
    ) -> Result<Result<(), Failure>, Failure> {
        let maker = Maker { basis: self.basis, ..Maker::from(&self.owner) };
        let checked = request(&peers.access, |reply| ToAccess::Check(maker, reply)).await?;
        Ok(checked.map(|owner| self.owner = owner))
    }

    /// Pauses a schedule whose owner's login has ended. Its `--notify` command is not run, since
    /// that too would act for the owner.
    async fn pause_for_want_of_rights(&mut self, peers: &SchedulePeers) -> Result<(), Failure> {
        self.cancel_booking(peers).await;
        self.view.paused = true;
        self.view.message = Some(format!(
            "the login or token that added it has ended; {} can run `rota schedule resume {}`",
            self.owner.user, self.view.id
        ));
        peers.storage.commit(vec![self.record()]).await
    }

    async fn book_ahead(
        &mut self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
        now: Timestamp,
    ) -> Result<(), Failure> {
        self.next_booking = now + BOOKING_PERIOD;
        let refusal = self.admit_and_book(peers, pipeline).await.err();
        self.view.message = refusal.map(|refusal| refusal.message);
        if self.view.message.is_some() {
            self.report(peers, pipeline, "deadline-at-risk").await?;
        }
        peers.storage.commit(vec![self.record()]).await
    }

    async fn run(
        &mut self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let calendar = self.calendar()?;
        let due_at = self.view.next_run;
        let later_runs = calendar.runs_from(Some(calendar.after(due_at)));
        let later_run_due = later_runs.take_while(|&run| run <= now).last();
        let is_too_late =
            self.view.timetable.missed == Missed::Skip && now.since(due_at) > PUNCTUAL;

        let skipped = |outcome, cause: &str| ScheduledRun {
            due_at,
            outcome,
            message: Some(cause.to_owned()),
            ..ScheduledRun::default()
        };
        let run = match peers.submitter.submitted_before(Some(self.key())).await? {
            Some(first) => submitted(due_at, first, pipeline),
            None if later_run_due.is_some() || is_too_late => match &self.held_back {
                Some(cause) => skipped(RunOutcome::Refused, cause),
                None => skipped(RunOutcome::Missed, "no manager was running"),
            },
            None => {
                if let Err(refusal) = peers.take_allowance(&self.owner.user, pipeline.jobs.len()) {
                    self.view.message = Some(refusal.message.clone());
                    self.held_back = Some(refusal.message);
                    self.not_before = now + MINUTE;
                    return Ok(());
                }
                match self.submit(peers, pipeline).await {
                    Ok(Some(first)) => submitted(due_at, first, pipeline),
                    Ok(None) => skipped(RunOutcome::Overlapped, OVERLAPPED),
                    Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                    Err(refusal) => skipped(RunOutcome::Refused, &refusal.message),
                }
            }
        };

        if run.jobs.is_empty() {
            self.view.message.clone_from(&run.message);
            self.report(peers, pipeline, "run-skipped").await?;
            self.cancel_booking(peers).await;
        }
        self.remember(run);
        self.move_to(later_run_due.unwrap_or_else(|| calendar.after(due_at)));
        peers.storage.persist(vec![self.record()]).await;
        Ok(())
    }

    fn remember(&mut self, run: ScheduledRun) {
        if !run.jobs.is_empty() {
            self.last_jobs.clone_from(&run.jobs);
        }
        self.view.runs.push(run);
        if self.view.runs.len() > RUNS_KEPT {
            self.view.runs.remove(0);
        }
    }

    /// Gives the first job of the run that is due, or `None` if it gives way to the run before. A
    /// run whose deadline cannot be promised still runs.
    async fn submit(
        &mut self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
    ) -> Result<Option<JobId>, Failure> {
        let Some(mut admitted) = self.admit_run(peers, pipeline).await? else { return Ok(None) };
        if let Some(deadline) = self.calendar()?.deadline(self.view.next_run) {
            if let Err(refusal) = self.book(peers, &admitted).await {
                self.view.message = Some(refusal.message);
                self.report(peers, pipeline, "deadline-at-risk").await?;
            }
            admitted.set_deadline(deadline, self.view.reservation);
        }
        let first = peers.submitter.store(&self.owner, admitted.jobs, Some(self.key())).await?;
        Ok(Some(first))
    }

    /// The jobs of a new run, or `None` if it gives way to the run before.
    async fn admit_run(
        &self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
    ) -> Result<Option<AdmittedPipeline>, Failure> {
        let mut unfinished = Vec::new();
        for &job in &self.last_jobs {
            let view = request(&peers.directory, |reply| ToDirectory::Job(job, reply)).await?;
            if view.is_ok_and(|view| !view.state.is_finished()) {
                unfinished.push(job);
            }
        }
        if !unfinished.is_empty() && self.view.timetable.overlap == Overlap::Skip {
            return Ok(None);
        }
        let mut admitted = peers.submitter.admit_pipeline(&self.owner, pipeline).await?;
        admitted.tag(tags::SCHEDULE, &self.view.id.to_string());
        if self.view.timetable.overlap == Overlap::Wait {
            admitted.wait_for(&unfinished);
        }
        Ok(Some(admitted))
    }

    async fn admit_and_book(
        &mut self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
    ) -> Result<(), Failure> {
        let admitted = peers.submitter.admit_pipeline(&self.owner, pipeline).await?;
        self.book(peers, &admitted).await
    }

    /// Books the next run, unless it has no deadline or has a reservation that still stands.
    async fn book(
        &mut self,
        peers: &SchedulePeers,
        admitted: &AdmittedPipeline,
    ) -> Result<(), Failure> {
        let Some(deadline) = self.calendar()?.deadline(self.view.next_run) else { return Ok(()) };
        if let Some(id) = self.view.reservation
            && peers.submitter.check_reservation(&self.owner, id).await.is_ok()
        {
            return Ok(());
        }
        let mut promise = admitted.promise(deadline, Some(self.key()))?;
        promise.request.arrival = self.view.next_run;
        self.view.reservation = None;
        self.view.reservation = Some(peers.submitter.book(&self.owner, promise).await?);
        Ok(())
    }

    async fn cancel_booking(&mut self, peers: &SchedulePeers) {
        if let Some(id) = self.view.reservation.take() {
            peers.submitter.cancel_booking(&self.owner, id).await;
        }
    }

    async fn report(
        &self,
        peers: &SchedulePeers,
        pipeline: &Pipeline,
        event: &'static str,
    ) -> Result<(), Failure> {
        let Some(hook) = pipeline.hook() else { return Ok(()) };
        let notification = Notification {
            event,
            message: self.view.message.clone(),
            subject: Subject::Schedule(Box::new(self.view.clone())),
            owner: self.owner.clone(),
            pool: pipeline.jobs[0].job.spec.pool.clone(),
            hook: Some(hook),
        };
        request(&peers.notifier, |reply| ToNotifier::Event(Box::new(notification), Some(reply)))
            .await
    }

    fn move_to(&mut self, next_run: Timestamp) {
        self.view.next_run = next_run;
        self.view.reservation = None;
        self.view.message = None;
        self.next_booking = Timestamp::default();
        self.held_back = None;
    }

    fn calendar(&self) -> Result<Calendar, Failure> {
        let zone = zone_named(&self.view.timetable.tz)?;
        Ok(Calendar::new(&self.view.timetable, zone)?)
    }

    /// The key under which the next run is submitted.
    fn key(&self) -> blake3::Hash {
        let run = format!("{} {}", self.view.id, self.view.next_run);
        key_digest(&self.owner.user, "schedule", run.as_bytes())
    }

    fn record(&self) -> Change {
        put(keys::numbered(keys::SCHEDULES, self.view.id.0), self)
    }
}

/// A run whose jobs have the ids from `first` on.
fn submitted(due_at: Timestamp, first: JobId, pipeline: &Pipeline) -> ScheduledRun {
    let jobs = (first.0..).take(pipeline.jobs.len()).map(JobId).collect();
    ScheduledRun { due_at, outcome: RunOutcome::Submitted, jobs, ..ScheduledRun::default() }
}
