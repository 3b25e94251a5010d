//! The calls about steps, as each back end must answer them.

use async_trait::async_trait;
use rota_model::view::JobView;
use rota_protocol::Failure;
use rota_protocol::calls::{BeginStep, ControlStep, ListSteps, StartRanks, WatchStep};
use rota_protocol::step::{StepPage, StepPlan, StepProgress};

/// The part of a back end that runs steps. Only the list is open to others than the job's owner.
#[async_trait(?Send)]
pub trait StepBackend {
    async fn begin_step(&self, job: &JobView, call: BeginStep)
    -> Result<Option<StepPlan>, Failure>;

    async fn start_ranks(&self, job: &JobView, call: StartRanks) -> Result<(), Failure>;

    async fn watch_step(&self, job: &JobView, call: WatchStep) -> Result<StepProgress, Failure>;

    async fn control_step(&self, job: &JobView, call: ControlStep) -> Result<(), Failure>;

    async fn list_steps(&self, job: &JobView, call: ListSteps) -> Result<StepPage, Failure>;
}
