//! Submitting the jobs of a pipeline together.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rota_lifecycle::registry::{NewJob, blob_id};
use rota_model::config::PlanningAgent;
use rota_model::job::{Command, PipelineMail, validate_snapshot};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::reservation::ReservationRequest;
use rota_model::{JobId, ReservationId, Timestamp};
use rota_plan::DeadlineRequest;
use rota_protocol::calls::SubmitPipeline;
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::deadline::{Promise, needs_of};
use super::submitter::{Submitter, submission_key};
use crate::tags;

/// A pipeline whose jobs have all been admitted, and are not stored yet.
pub(crate) struct AdmittedPipeline {
    name: String,
    /// Level by level, so parents come before their dependants.
    pub(crate) jobs: Vec<NewJob>,
    /// How many of the jobs are in each level.
    level_sizes: Vec<usize>,
    hook: Option<Command>,
    /// The cluster's `kill_grace`. A job with a longer grace period needs its room for longer.
    cluster_grace: Duration,
}

impl Submitter {
    /// Gives each job's name and id.
    pub(crate) async fn submit_pipeline(
        &self,
        caller: &Caller,
        call: SubmitPipeline,
    ) -> Result<Vec<(String, JobId)>, Failure> {
        let key = submission_key(caller, call.key.as_deref(), call.nonce);
        let first = match self.submitted_before(key).await? {
            Some(first) => first,
            None => {
                let mut admitted = self.admit_pipeline(caller, &call.pipeline).await?;
                if let Some(deadline) = call.deadline {
                    let reservation = self.book(caller, admitted.promise(deadline, key)?).await?;
                    admitted.set_deadline(deadline, Some(reservation));
                }
                self.store(caller, admitted.jobs, key).await?
            }
        };
        let names = call.pipeline.levels()?.into_iter().flatten().map(|job| job.name().to_owned());
        Ok(names.zip((first.0..).map(JobId)).collect())
    }

    pub(crate) async fn admit_pipeline(
        &self,
        caller: &Caller,
        pipeline: &Pipeline,
    ) -> Result<AdmittedPipeline, Failure> {
        let levels = pipeline.levels()?;
        validate_snapshot(pipeline.snapshot.as_ref())?;
        let snapshot = pipeline.snapshot.as_ref().map(|content| (blob_id(content), content));

        // The jobs of one run are known by this time, which they share.
        let submitted_at = self.settings.clock.wall();
        let mut jobs = Vec::new();
        let mut places = HashMap::new();
        for step in levels.iter().flatten() {
            let mut job = self.admit_step(caller, step).await?;
            job.record.submitted_at = submitted_at;
            job.siblings.extend(step.parents().map(|(parent, need)| (places[parent], need)));
            if let Some((id, content)) = snapshot {
                job.share_snapshot(id, content.clone());
            }
            places.insert(step.name(), jobs.len());
            jobs.push(job);
        }
        share_mail(&mut jobs);
        let mut admitted = AdmittedPipeline {
            name: pipeline.name.clone(),
            jobs,
            level_sizes: levels.iter().map(Vec::len).collect(),
            hook: pipeline.hook(),
            cluster_grace: self.settings.config().kill_grace.0,
        };
        admitted.tag(tags::PIPELINE, &pipeline.name);
        Ok(admitted)
    }

    async fn admit_step(&self, caller: &Caller, step: &PipelineJob) -> Result<NewJob, Failure> {
        let named = |failure| naming_job(step.name(), failure);
        if step.job.spec.deadline.is_some() {
            return Err(named(failure!(
                Invalid,
                "the deadline is the whole pipeline's; set it there"
            )));
        }
        let tasks = step.job.validate()?;
        let job = self.admit(caller, step.job.clone(), tasks).await.map_err(named)?;
        if let Some(id) = job.record.spec.reservation {
            self.check_reservation(caller, id).await.map_err(named)?;
        }
        Ok(job)
    }
}

impl AdmittedPipeline {
    /// The reservation for a deadline. Its stages are booked early, which leaves the most room to
    /// move them.
    pub(crate) fn promise(
        &self,
        deadline: Timestamp,
        key: Option<blake3::Hash>,
    ) -> Result<Promise, Failure> {
        let request = ReservationRequest {
            name: self.name.clone(),
            deadline,
            agent: Some(PlanningAgent::GreedyEarly),
            ..self.deadline_request()?.request
        };
        Ok(Promise { request, key, hook: self.hook.clone() })
    }

    fn deadline_request(&self) -> Result<DeadlineRequest, Failure> {
        let mut records = self.jobs.iter().map(|job| &job.record);
        let mut levels = Vec::new();
        for &size in &self.level_sizes {
            let mut level = Vec::new();
            for record in records.by_ref().take(size) {
                let needs = needs_of(&record.spec, record.tasks.count(), self.cluster_grace);
                level.push(needs.map_err(|cause| naming_job(&record.spec.name, cause))?);
            }
            levels.push(level);
        }
        Ok(DeadlineRequest::new(&levels))
    }

    /// `reservation` is the one that was booked for [`Self::promise`], if any was.
    pub(crate) fn set_deadline(&mut self, deadline: Timestamp, reservation: Option<ReservationId>) {
        let groups = self.deadline_request().map(|request| request.groups).unwrap_or_default();
        for (job, group) in self.jobs.iter_mut().zip(groups) {
            job.record.spec.reservation_group = group;
        }
        for job in &mut self.jobs {
            job.record.spec.deadline = Some(deadline);
            job.record.spec.reservation = reservation;
        }
    }

    pub(crate) fn tag(&mut self, name: &str, text: &str) {
        for job in &mut self.jobs {
            job.record.spec.tags.insert(name.into(), text.to_owned());
        }
    }

    /// Makes its first level wait for these jobs to end.
    pub(crate) fn wait_for(&mut self, others: &[JobId]) {
        for job in &mut self.jobs[..self.level_sizes[0]] {
            job.record.spec.after_any.extend(others);
        }
    }
}

/// Has the jobs that ask for the same mail get one message between them.
fn share_mail(jobs: &mut [NewJob]) {
    let mut askers = BTreeMap::<_, Vec<u32>>::new();
    for (job, place) in jobs.iter().zip(0..) {
        if let Some(mail) = &job.record.spec.mail {
            askers.entry((mail.to.clone(), mail.on.clone())).or_default().push(place);
        }
    }
    let count = jobs.len() as u32;
    for places in askers.into_values().filter(|places| places.len() > 1) {
        for &place in &places {
            let mail = jobs[place as usize].record.spec.mail.as_mut().expect("it asks for mail");
            mail.pipeline = Some(PipelineMail { jobs: count, place, first_asker: places[0] });
        }
    }
}

fn naming_job(name: &str, failure: Failure) -> Failure {
    Failure::new(failure.code, format!("job {name:?}: {failure}"))
}
