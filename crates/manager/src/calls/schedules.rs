//! Calls about schedules.

use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::schedule::{Calendar, ScheduleDetails, ScheduleView, ScheduledJob, ScheduledRun};
use rota_model::view::State;
use rota_protocol::calls::{AddSchedule, ChangeSchedule, GetSchedule, ListSchedules, RunSchedule};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use crate::clock::zone_named;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToSchedules;
use crate::request::request;
use crate::store::keys;

/// A run is shown in the first of these states that any of its jobs is in.
const WORST_FIRST: [State; 5] =
    [State::Failed, State::Running, State::Pending, State::Cancelled, State::Succeeded];
const NEXT_RUNS_SHOWN: usize = 5;

impl Serve for AddSchedule {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ScheduleView, Failure> {
        let add = |reply| ToSchedules::Add(caller.clone(), Box::new(self), reply);
        request(&services.schedules, add).await?
    }
}

impl Serve for ListSchedules {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<ScheduleView>, Failure> {
        let mut schedules = request(&services.schedules, ToSchedules::List).await?;
        for schedule in &mut schedules {
            let Some(last_run) = schedule.runs.last_mut() else { continue };
            last_run.state = state_of(services, last_run).await;
            schedule.last_run_state = last_run.state;
        }
        Ok(schedules)
    }
}

impl Serve for GetSchedule {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ScheduleDetails, Failure> {
        let id = self.id;
        let mut view = request(&services.schedules, |reply| ToSchedules::Get(id, reply)).await??;
        for run in &mut view.runs {
            run.state = state_of(services, run).await;
        }
        view.last_run_state = view.runs.last().and_then(|run| run.state);

        let calendar = Calendar::new(&view.timetable, zone_named(&view.timetable.tz)?)?;
        let first_run = (!view.paused).then_some(view.next_run);
        let next_runs = calendar.runs_from(first_run).take(NEXT_RUNS_SHOWN).collect();

        let stored = services.storage.get(keys::numbered(keys::PIPELINES, id.0)).await?;
        let pipeline: Pipeline =
            stored.ok_or_else(|| failure!(NotFound, "schedule {id} has just been removed"))?;
        let may_see_commands = caller.is_admin() || caller.user == view.user;
        let in_order = pipeline.levels()?.into_iter().flatten();
        let jobs = in_order.map(|job| describe(job, may_see_commands)).collect();
        Ok(ScheduleDetails { view, next_runs, jobs })
    }
}

impl Serve for ChangeSchedule {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        request(&services.schedules, |reply| ToSchedules::Change(caller.clone(), self, reply))
            .await?
    }
}

impl Serve for RunSchedule {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ScheduledRun, Failure> {
        request(&services.schedules, |reply| ToSchedules::Run(caller.clone(), self, reply)).await?
    }
}

/// `None` if it has no jobs, or they have all expired.
async fn state_of(services: &Services, run: &ScheduledRun) -> Option<State> {
    let mut states = Vec::new();
    for &job in &run.jobs {
        if let Ok(job) = services.job(job).await {
            states.push(job.state);
        }
    }
    WORST_FIRST.into_iter().find(|state| states.contains(state))
}

fn describe(step: &PipelineJob, with_command: bool) -> ScheduledJob {
    let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let job = &step.job;
    let source = job.spec.list_at_start.as_ref().filter(|_| with_command);
    ScheduledJob {
        name: job.spec.name.clone(),
        waits_for: step.parents().map(|(parent, _)| parent.to_owned()).collect(),
        request: job.spec.shape.resources.clone().into(),
        time_limit_s: job.spec.shape.time_limit.map(|limit| limit.as_secs_f64()),
        command: with_command.then(|| job.command.argv.iter().map(|word| as_text(word)).collect()),
        folder: with_command.then(|| as_text(&job.command.cwd)),
        list: source.map(|source| as_text(&source.path)),
    }
}
