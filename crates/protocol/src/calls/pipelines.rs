//! Calls about pipelines, and the schedules that run them.

use rota_model::pipeline::Pipeline;
use rota_model::schedule::{ScheduleDetails, ScheduleView, ScheduledRun, Timetable};
use rota_model::{JobId, ScheduleId, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::call::calls;

calls! {
    /// Adds all of a pipeline's jobs, and gives each one's name and id, parents first. The key and
    /// the nonce are as for one job.
    SubmitPipeline {
        pipeline: Pipeline,
        deadline: Option<Timestamp>,
        key: Option<String>,
        nonce: Option<Uuid>,
    } -> Vec<(String, JobId)>;

    /// Has a pipeline submitted at each time of a timetable.
    AddSchedule { timetable: Timetable, pipeline: Pipeline, nonce: Option<Uuid> } -> ScheduleView;

    /// Lists the schedules.
    ListSchedules {} -> Vec<ScheduleView>;

    /// Gives a schedule with its jobs and its next runs.
    GetSchedule { id: ScheduleId } -> ScheduleDetails;

    /// Submits one more run of a schedule now.
    RunSchedule { id: ScheduleId, nonce: Option<Uuid> } -> ScheduledRun;

    /// Pauses, resumes or removes a schedule.
    ChangeSchedule { id: ScheduleId, change: ScheduleChange } -> ();
}

/// What [`ChangeSchedule`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScheduleChange {
    #[default]
    Pause,
    Resume,
    Remove,
}
