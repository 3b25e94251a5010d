use std::collections::HashMap;

use rota_model::config::PlanningAgent;
use rota_model::pipeline::Pipeline;
use rota_model::reservation::Stage;
use rota_model::schedule::ScheduleView;
use rota_model::view::State;
use rota_model::{JobId, ReservationId, Timestamp};
use rota_protocol::calls::{AddSchedule, ChangeSchedule, ListSchedules, SubmitPipeline};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::reservations::{Promise, check_usable, stage_for};
use super::submit::{admit, store, submission_key, submitted_before};
use super::{Serve, find};
use crate::Cluster;
use crate::blobs;
use crate::cluster::ask;
use crate::jobs::NewJob;
use crate::schedules::ToSchedules;

/// A pipeline that has been admitted, with parents before their dependants.
pub(crate) struct Chain {
    name: String,
    jobs: Vec<NewJob>,
    /// How many of them are in each level.
    levels: Vec<usize>,
    hook: Option<rota_model::job::Command>,
}

impl Chain {
    pub(crate) async fn admit(
        cluster: &Cluster,
        caller: &Caller,
        pipeline: &Pipeline,
    ) -> Result<Self, Failure> {
        let (levels, mut jobs, mut places) = (pipeline.levels()?, Vec::new(), HashMap::new());
        rota_model::job::validate_snapshot(pipeline.snapshot.as_ref())?;
        let snapshot = pipeline.snapshot.clone().map(|content| (blobs::id_of(&content), content));
        for job in levels.iter().flatten() {
            let named = |it: Failure| Failure::new(it.code, format!("job {:?}: {it}", job.name()));
            if job.job.spec.deadline.is_some() {
                return Err(named(failure!(
                    Invalid,
                    "the deadline is the whole pipeline's; set it there"
                )));
            }
            if let Some(id) = job.job.spec.reservation {
                check_usable(cluster, caller, id).await.map_err(named)?;
            }
            let mut new = admit(cluster, caller, job.job.clone(), job.job.validate()?)
                .await
                .map_err(named)?;
            new.siblings = job.parents().map(|(name, strict)| (places[name], strict)).collect();
            new.record.snapshot = snapshot.as_ref().map(|it| it.0).or(new.record.snapshot);
            new.record.spec.tags.insert("pipeline".into(), pipeline.name.clone());
            new.blobs.extend(snapshot.clone());
            places.insert(job.name(), jobs.len());
            jobs.push(new);
        }
        Ok(Self {
            name: pipeline.name.clone(),
            jobs,
            levels: levels.iter().map(Vec::len).collect(),
            hook: pipeline.hook(),
        })
    }

    /// One stage a level. They are booked early, which leaves the most room to move them.
    pub(crate) fn promise(
        &self,
        deadline: Timestamp,
        key: Option<blake3::Hash>,
    ) -> Result<Promise, Failure> {
        let mut stages = self.jobs.iter().map(|NewJob { record, .. }| {
            let named =
                |it: Failure| Failure::new(it.code, format!("job {:?}: {it}", record.spec.name));
            stage_for(&record.spec, record.tasks.count()).map_err(named)
        });
        let mut level = |&count| {
            stages
                .by_ref()
                .take(count)
                .try_fold(Stage::default(), |all, it| Ok::<_, Failure>(all.covering(it?)))
        };
        Ok(Promise {
            name: self.name.clone(),
            stages: self.levels.iter().map(&mut level).collect::<Result<_, _>>()?,
            arrival: Timestamp::default(),
            deadline,
            pool: self.jobs[0].record.spec.pool.clone(),
            agent: Some(PlanningAgent::GreedyEarly),
            key,
            hook: self.hook.clone(),
        })
    }

    pub(crate) fn set_deadline(&mut self, deadline: Timestamp, reservation: Option<ReservationId>) {
        for NewJob { record, .. } in &mut self.jobs {
            (record.spec.deadline, record.spec.reservation) = (Some(deadline), reservation);
        }
    }

    pub(crate) fn tag(&mut self, name: &str, text: &str) {
        for NewJob { record, .. } in &mut self.jobs {
            record.spec.tags.insert(name.into(), text.to_owned());
        }
    }

    pub(crate) fn wait_for(&mut self, others: &[JobId]) {
        self.jobs[..self.levels[0]]
            .iter_mut()
            .for_each(|job| job.record.spec.after_any.extend(others));
    }

    /// Returns the first job's id.
    pub(crate) async fn store(
        self,
        cluster: &Cluster,
        caller: &Caller,
        key: Option<blake3::Hash>,
    ) -> Result<JobId, Failure> {
        store(cluster, caller, self.jobs, key).await
    }
}

impl Serve for SubmitPipeline {
    async fn serve(
        self,
        cluster: &Cluster,
        caller: &Caller,
    ) -> Result<Vec<(String, JobId)>, Failure> {
        let key = submission_key(caller, self.key.as_deref(), self.nonce);
        let first = match submitted_before(cluster, key).await? {
            Some(first) => first,
            None => {
                let mut chain = Chain::admit(cluster, caller, &self.pipeline).await?;
                if let Some(deadline) = self.deadline {
                    let reservation = chain.promise(deadline, key)?.book(cluster, caller).await?;
                    chain.set_deadline(deadline, Some(reservation));
                }
                chain.store(cluster, caller, key).await?
            }
        };
        let names = self.pipeline.levels()?.into_iter().flatten().map(|job| job.name().to_owned());
        Ok(names.zip((first.0..).map(JobId)).collect())
    }
}

impl Serve for AddSchedule {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<ScheduleView, Failure> {
        ask(&cluster.schedules, |reply| ToSchedules::Add(caller.clone(), Box::new(self), reply))
            .await?
    }
}

impl Serve for ListSchedules {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Vec<ScheduleView>, Failure> {
        let mut schedules = ask(&cluster.schedules, ToSchedules::List).await?;
        for schedule in &mut schedules {
            let mut states = Vec::new();
            for &job in schedule.runs.last().iter().flat_map(|run| &run.jobs) {
                states.extend(find(cluster, job).await.map(|job| job.state));
            }
            let worst_first =
                [State::Failed, State::Running, State::Pending, State::Cancelled, State::Succeeded];
            schedule.last_run_state = worst_first.into_iter().find(|it| states.contains(it));
        }
        Ok(schedules)
    }
}

impl Serve for ChangeSchedule {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        ask(&cluster.schedules, |reply| ToSchedules::Change(caller.clone(), self, reply)).await?
    }
}
