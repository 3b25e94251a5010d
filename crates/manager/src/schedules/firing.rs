//! One schedule's steps. Each run is submitted under a key made of its time, so a step that a crash
//! cuts short can be taken again.

use std::time::Duration;

use rota_model::pipeline::Pipeline;
use rota_model::schedule::{Calendar, Missed, Overlap, RunOutcome, ScheduleView, ScheduledRun};
use rota_model::{JobId, ScheduleId, Timestamp};
use rota_protocol::calls::{AddSchedule, CancelReservation, GetReservation};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};

use crate::Cluster;
use crate::notifier::{self, Subject};
use crate::records::keys;
use crate::service::{Chain, Serve, find, key_digest, submitted_before};
use crate::storage::put;

/// A run that starts within this of its time is not a missed one.
const PUNCTUAL: Duration = Duration::from_secs(5 * 60);
/// How often a booking that was refused is tried again.
const BOOKING_PERIOD: Duration = Duration::from_secs(5 * 60);
const RUNS_KEPT: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub(super) view: ScheduleView,
    owner: Caller,
    pub(super) nonce: Option<uuid::Uuid>,
    /// The jobs of the last run that was submitted.
    last_jobs: Vec<JobId>,
    #[serde(skip)]
    next_booking: Timestamp,
    #[serde(skip)]
    pub(super) not_before: Timestamp,
}

impl Schedule {
    /// It is refused if its first run would be.
    pub(super) async fn begin(
        cluster: &Cluster,
        id: ScheduleId,
        caller: &Caller,
        call: &AddSchedule,
    ) -> Result<Self, Failure> {
        let (name, user, timetable) =
            (call.pipeline.name.clone(), caller.user.clone(), call.timetable.clone());
        let (view, never) = (
            ScheduleView { id, name, user, timetable, ..ScheduleView::default() },
            Timestamp::default(),
        );
        let mut schedule = Self {
            view,
            owner: caller.clone(),
            nonce: call.nonce,
            last_jobs: Vec::new(),
            next_booking: never,
            not_before: never,
        };
        schedule.move_to(schedule.calendar()?.after(cluster.clock.wall()));
        schedule.book(cluster, &Chain::admit(cluster, caller, &call.pipeline).await?).await?;
        Ok(schedule)
    }

    pub(super) fn record(&self) -> Change {
        put(keys::numbered(keys::SCHEDULES, self.view.id.0), self)
    }

    pub(super) fn calendar(&self) -> Result<Calendar, Failure> {
        let (timetable, name) = (&self.view.timetable, &self.view.timetable.tz);
        let zone = jiff::tz::TimeZone::get(name).map_err(|_| {
            failure!(Invalid, "there is no time zone {name:?}; write one such as Europe/Berlin")
        })?;
        Ok(Calendar::new(timetable, zone)?)
    }

    pub(super) fn wakeup(&self) -> Timestamp {
        let needs_booking = self.view.timetable.by.is_some() && self.view.reservation.is_none();
        let booking = if needs_booking { self.next_booking } else { Timestamp::NEVER };
        self.view.next_run.min(booking).max(self.not_before)
    }

    pub(super) fn move_to(&mut self, next_run: Timestamp) {
        (self.view.next_run, self.view.reservation, self.view.message) = (next_run, None, None);
        self.next_booking = Timestamp::default();
    }

    fn key(&self) -> blake3::Hash {
        key_digest(
            &self.owner.user,
            "schedule",
            format!("{} {}", self.view.id, self.view.next_run).as_bytes(),
        )
    }

    pub(super) async fn advance(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let stored = cluster.storage.get(keys::numbered(keys::PIPELINES, self.view.id.0)).await?;
        let pipeline: Pipeline =
            stored.ok_or_else(|| failure!(Unavailable, "the store has lost its pipeline"))?;
        let (calendar, now, due_at) = (self.calendar()?, cluster.clock.wall(), self.view.next_run);
        if now < due_at {
            self.next_booking = now + BOOKING_PERIOD;
            let booked = async {
                self.book(cluster, &Chain::admit(cluster, &self.owner, &pipeline).await?).await
            }
            .await;
            self.view.message = booked.err().map(|refusal| refusal.message);
            if self.view.message.is_some() {
                self.report(cluster, &pipeline, "deadline-at-risk").await?;
            }
            return cluster.storage.commit(vec![self.record()]).await;
        }

        let passed = std::iter::successors(Some(due_at), |&run| Some(calendar.after(run)));
        let latest = passed.take_while(|&run| run <= now).last().filter(|&run| run > due_at);
        let is_missed = latest.is_some()
            || self.view.timetable.missed == Missed::Skip && now.since(due_at) > PUNCTUAL;
        let ids = |first: JobId| (first.0..).take(pipeline.jobs.len()).map(JobId).collect();
        let (outcome, jobs, message) = match submitted_before(cluster, Some(self.key())).await? {
            Some(first) => (RunOutcome::Submitted, ids(first), None),
            None if is_missed => {
                (RunOutcome::Missed, Vec::new(), Some("no manager was running".to_owned()))
            }
            None => match self.fire(cluster, &pipeline).await {
                Ok(Some(first)) => (RunOutcome::Submitted, ids(first), None),
                Ok(None) => (
                    RunOutcome::Overlapped,
                    Vec::new(),
                    Some("the run before had not ended".to_owned()),
                ),
                Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                Err(refusal) => (RunOutcome::Refused, Vec::new(), Some(refusal.message)),
            },
        };
        if jobs.is_empty() {
            self.view.message.clone_from(&message);
            self.report(cluster, &pipeline, "run-skipped").await?;
            self.give_back(cluster).await;
        } else {
            self.last_jobs.clone_from(&jobs);
        }
        self.view.runs.push(ScheduledRun { due_at, outcome, jobs, message });
        self.view.runs.drain(..self.view.runs.len().saturating_sub(RUNS_KEPT));
        self.move_to(latest.unwrap_or_else(|| calendar.after(due_at)));
        cluster.storage.persist(vec![self.record()]).await;
        Ok(())
    }

    /// `None` if it gives way to the run before. One that cannot be promised still runs.
    async fn fire(
        &mut self,
        cluster: &Cluster,
        pipeline: &Pipeline,
    ) -> Result<Option<JobId>, Failure> {
        let mut unfinished = Vec::new();
        for &job in &self.last_jobs {
            unfinished.extend(
                find(cluster, job).await.is_ok_and(|it| !it.state.is_finished()).then_some(job),
            );
        }
        if !unfinished.is_empty() && self.view.timetable.overlap == Overlap::Skip {
            return Ok(None);
        }
        let mut chain = Chain::admit(cluster, &self.owner, pipeline).await?;
        if let Some(deadline) = self.calendar()?.deadline(self.view.next_run) {
            if let Err(refusal) = self.book(cluster, &chain).await {
                self.view.message = Some(refusal.message);
                self.report(cluster, pipeline, "deadline-at-risk").await?;
            }
            chain.set_deadline(deadline, self.view.reservation);
        }
        chain.tag(super::SCHEDULE_TAG, &self.view.id.to_string());
        if self.view.timetable.overlap == Overlap::Wait {
            chain.wait_for(&unfinished);
        }
        chain.store(cluster, &self.owner, Some(self.key())).await.map(Some)
    }

    /// Does nothing if the next run has no deadline, or has a reservation that still stands.
    async fn book(&mut self, cluster: &Cluster, chain: &Chain) -> Result<(), Failure> {
        let Some(deadline) = self.calendar()?.deadline(self.view.next_run) else { return Ok(()) };
        if let Some(id) = self.view.reservation
            && (GetReservation { id })
                .serve(cluster, &self.owner)
                .await
                .is_ok_and(|it| it.0.is_live())
        {
            return Ok(());
        }
        let mut promise = chain.promise(deadline, Some(self.key()))?;
        (promise.arrival, self.view.reservation) = (self.view.next_run, None);
        self.view.reservation = Some(promise.book(cluster, &self.owner).await?);
        Ok(())
    }

    pub(super) async fn give_back(&mut self, cluster: &Cluster) {
        if let Some(id) = self.view.reservation.take() {
            _ = CancelReservation { id }.serve(cluster, &self.owner).await;
        }
    }

    async fn report(
        &self,
        cluster: &Cluster,
        pipeline: &Pipeline,
        event: &'static str,
    ) -> Result<(), Failure> {
        let Some(hook) = pipeline.hook() else { return Ok(()) };
        let subject = Subject::Schedule(Box::new(self.view.clone()));
        let (owner, message) = (self.owner.clone(), self.view.message.clone());
        notifier::deliver(
            cluster,
            &notifier::Notification { owner, event, message, subject, hook: Some(hook) },
        )
        .await
    }
}
