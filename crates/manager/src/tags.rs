//! The tags that the manager puts on jobs which it submits for a user. Scripts may select by them.

/// On a job that runs a `--notify` command: the event.
pub(crate) const EVENT: &str = "rota.event";
/// On such a job: the id of the job that the event is about.
pub(crate) const ABOUT: &str = "rota.about";
/// On each job of a schedule's run: the schedule's id.
pub(crate) const SCHEDULE: &str = "schedule";
/// On each job of a pipeline: its name.
pub(crate) const PIPELINE: &str = rota_model::job::PIPELINE_TAG;
