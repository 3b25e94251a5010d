//! Jobs with the dependencies between them.

use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::view::JobView;

/// A job in a graph of jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GraphJob {
    pub job: JobView,
    /// The jobs of the same graph that it waits for. Their ids are lower than its own.
    pub after: Vec<JobId>,
}
