use rota_model::pipeline::Pipeline;
use rota_model::schedule::{ScheduleView, Timetable};
use rota_model::{JobId, ScheduleId, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

super::calls! {
    /// Gives each job's name and id, parents first. The key and the nonce are as for one job.
    SubmitPipeline {
        pipeline: Pipeline,
        deadline: Option<Timestamp>,
        key: Option<String>,
        nonce: Option<Uuid>,
    } -> Vec<(String, JobId)>;
    AddSchedule { timetable: Timetable, pipeline: Pipeline, nonce: Option<Uuid> } -> ScheduleView;
    ListSchedules {} -> Vec<ScheduleView>;
    ChangeSchedule { id: ScheduleId, change: ScheduleChange } -> ();
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScheduleChange {
    #[default]
    Pause,
    Resume,
    Remove,
}
