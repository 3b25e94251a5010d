//! Calls about what tasks really use.

use rota_model::efficiency::Efficiency;
use rota_model::live::{JobUse, NodeUse};
use rota_model::{JobId, Name};

use super::call::calls;

calls! {
    /// Asks a node what it enforces, and what its tasks use now.
    MeasureNode { node: Name } -> NodeUse;

    /// Sums what each running job uses now, or gives one job with each of its tasks. A node that
    /// does not answer in time is left out.
    ListUse { job: Option<JobId> } -> Vec<JobUse>;

    /// Sets what a job's ended tasks used against what they asked for. `None` if none has run.
    GetEfficiency { job: JobId } -> Option<Efficiency>;
}
