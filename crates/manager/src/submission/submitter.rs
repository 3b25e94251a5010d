//! Admitting a job, booking its deadline, and storing it.

use std::sync::Arc;

use actix::Recipient;
use rota_lifecycle::registry::{self, NewJob, key_digest};
use rota_model::job::Submission;
use rota_model::reservation::{ReservationRequest, only_one_named};
use rota_model::view::JobKind;
use rota_model::{JobId, ReservationId, TaskSet};
use rota_plan::DeadlineRequest;
use rota_protocol::calls::{ListReservations, Reserve, Submit};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};
use uuid::Uuid;

use super::deadline::{self, Promise, needs_of, reservation_nonce};
use super::singleton::Singletons;
use crate::backend::Backend;
use crate::messages::{ToJobs, ToScheduler};
use crate::queue_limit::QueueLimit;
use crate::request::request;
use crate::settings::Settings;
use crate::store::Storage;

/// How many reservations are read at a time in the search for a name.
const RESERVATIONS_PER_PAGE: usize = 1000;

/// The addresses that a submission passes through, and the steps that it takes.
#[derive(Clone)]
pub(crate) struct Submitter {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) jobs: Recipient<ToJobs>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) queue_limit: QueueLimit,
    pub(crate) singletons: Singletons,
}

impl Submitter {
    pub(crate) async fn submit(&self, caller: &Caller, call: Submit) -> Result<JobId, Failure> {
        let tasks = call.job.validate()?;
        let hook = call.job.hook();
        let key = submission_key(caller, call.job.spec.key.as_deref(), call.nonce);
        if let Some(first) = self.submitted_before(key).await? {
            return Ok(first);
        }
        let mut job = self.admit(caller, call.job, tasks).await?;
        if let Some(request) = self.reservation_to_book(caller, &mut job).await? {
            let booked = self.book(caller, Promise { request, key, hook }).await?;
            job.record.spec.reservation = Some(booked);
        }
        self.store(caller, vec![job], key).await
    }

    /// The reservation that the job's deadline needs. One that the job names is checked instead.
    pub(super) async fn reservation_to_book(
        &self,
        caller: &Caller,
        job: &mut NewJob,
    ) -> Result<Option<ReservationRequest>, Failure> {
        let spec = &mut job.record.spec;
        match (spec.reservation, spec.deadline) {
            (Some(id), Some(_)) if spec.is_part => {
                self.check_reservation(caller, id).await.map(|()| None)
            }
            (Some(_), Some(_)) => Err(failure!(
                Invalid,
                "--deadline makes its own reservation; leave out --reservation"
            )),
            (Some(id), None) => self.check_reservation(caller, id).await.map(|()| None),
            (None, Some(deadline)) => {
                let cluster_grace = self.settings.config().kill_grace.0;
                let needs = needs_of(spec, job.record.tasks.count(), cluster_grace)?;
                spec.reservation_group = 0;
                let request = ReservationRequest {
                    name: spec.name.clone(),
                    deadline,
                    ..DeadlineRequest::new(&[vec![needs]]).request
                };
                Ok(Some(request))
            }
            (None, None) => Ok(None),
        }
    }

    /// The job that has this key. A repeat gets its id, even if it would be refused now.
    pub(crate) async fn submitted_before(
        &self,
        key: Option<blake3::Hash>,
    ) -> Result<Option<JobId>, Failure> {
        let Some(key) = key else { return Ok(None) };
        request(&self.jobs, |reply| ToJobs::Registry(registry::Input::FindKey(key, reply))).await
    }

    /// Gives the job its pool's defaults and its reservation's id, or refuses it.
    pub(super) async fn admit(
        &self,
        caller: &Caller,
        mut job: Submission,
        tasks: TaskSet,
    ) -> Result<NewJob, Failure> {
        if self.storage.is_crowded() {
            return Err(failure!(
                Unavailable,
                "etcd is past three quarters of --etcd-quota; lower keep_jobs, or raise the quota"
            ));
        }
        if let Some(name) = job.spec.reservation_name.take() {
            job.spec.reservation = Some(self.find_reservation(caller, &name).await?);
        }
        if let Some(sandbox) = job.spec.sandbox.take() {
            // Whatever the client left out, no node may be given what it would ignore.
            job.spec.set_sandbox(*sandbox);
        }
        if let Some(mail) = &mut job.spec.mail {
            // Only the manager may say that a job is part of a pipeline.
            mail.pipeline = None;
        }
        let spec = Box::new(job.spec);
        let admit = |reply| ToScheduler::Admit(caller.clone(), JobKind::Batch, spec, reply);
        job.spec = request(&self.scheduler, admit).await??;
        Ok(NewJob::batch(caller, self.settings.clock.wall(), job, tasks))
    }

    /// Stores all of the jobs or none, with ids that count on from the one that it returns.
    pub(crate) async fn store(
        &self,
        caller: &Caller,
        mut jobs: Vec<NewJob>,
        key: Option<blake3::Hash>,
    ) -> Result<JobId, Failure> {
        let _turn = self.singletons.queue_up(&caller.user, &mut jobs).await?;
        jobs[0].record.key = key;
        let own_reservation = jobs[0].record.own_reservation();
        let pools = jobs.iter().filter_map(|job| job.record.spec.pool.as_ref());
        let stored = match self.queue_limit.take_places(caller, pools).await {
            Ok(_places) => {
                let submit = |reply| ToJobs::Registry(registry::Input::Submit(jobs, reply));
                request(&self.jobs, submit).await?
            }
            Err(refusal) => Err(refusal),
        };
        if let (Err(_), Some(id)) = (&stored, own_reservation) {
            self.cancel_booking(caller, id).await;
        }
        stored
    }

    /// The live reservation of that name: the caller's own, or failing that anyone's.
    async fn find_reservation(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<ReservationId, Failure> {
        let mut own = Vec::new();
        let mut others = Vec::new();
        let mut after = None;
        loop {
            let query = ListReservations { after, limit: RESERVATIONS_PER_PAGE, all: false };
            let page = self.backend.list_reservations(query).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            for view in page.iter().filter(|view| view.name == name && !view.maintenance) {
                let ids = if view.user == caller.user { &mut own } else { &mut others };
                ids.extend(view.id);
            }
        }
        let ids = if own.is_empty() { others } else { own };
        only_one_named(name, &ids).map_err(|invalid| failure!(NotFound, "{invalid}"))
    }

    /// Checks that the caller may run jobs in a reservation.
    pub(crate) async fn check_reservation(
        &self,
        caller: &Caller,
        id: ReservationId,
    ) -> Result<(), Failure> {
        let (view, _) = self.backend.reservation(id).await?;
        caller.may_act_on(format_args!("reservation {id}"), &view.user)?;
        if view.maintenance {
            return Err(failure!(
                Refused,
                "{id} is maintenance, in which nothing runs; see `rota reservations`"
            ));
        }
        if !view.is_live() {
            return Err(failure!(Refused, "reservation {id} is over; make a new one"));
        }
        Ok(())
    }

    pub(crate) async fn book(
        &self,
        caller: &Caller,
        promise: Promise,
    ) -> Result<ReservationId, Failure> {
        let Promise { request, key, hook } = promise;
        let nonce = key.map(|key| reservation_nonce(&caller.user, &key.to_hex()));
        let call = Reserve { request, nonce, notify: hook, ..Reserve::default() };
        let mut view = self.backend.reserve(caller, call.clone()).await?;
        // An earlier try may have booked it, and then cancelled it because its jobs were not stored.
        if view.accepted && !view.is_live() {
            view = self.backend.reserve(caller, Reserve { nonce: None, ..call }).await?;
        }
        view.id.ok_or_else(|| deadline::refusal(view))
    }

    /// Cancels a reservation that no job will use. If that fails, it ends at its deadline.
    pub(crate) async fn cancel_booking(&self, caller: &Caller, id: ReservationId) {
        if let Err(failure) = self.backend.cancel_reservation(caller, id).await {
            tracing::warn!(reservation = %id, %failure, "an unused reservation could not be cancelled");
        }
    }
}

/// The digest by which a repeat of a submission is known: of its key, or else of its nonce.
pub(super) fn submission_key(
    caller: &Caller,
    key: Option<&str>,
    nonce: Option<Uuid>,
) -> Option<blake3::Hash> {
    match key {
        Some(key) => Some(key_digest(&caller.user, "key", key.as_bytes())),
        None => nonce.map(|nonce| key_digest(&caller.user, "nonce", nonce.as_bytes())),
    }
}
