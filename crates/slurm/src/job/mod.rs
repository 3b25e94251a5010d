//! Turning the options of `sbatch`, `salloc` or `srun` into one of Rota's jobs.
//!
//! An allocation of several nodes is a gang whose first member alone runs the script.

mod constraint;
mod dependencies;
mod environment;
mod nodes;
mod prepare;
mod script;
mod size;
mod spec;
mod submission;
#[cfg(test)]
mod tests;

pub(crate) use environment::{export, keep_variables};
pub(crate) use prepare::prepare;
pub use script::from_script;
pub(crate) use script::{SBATCH_SYNTAX, directives};
pub(crate) use size::{MEMBERS_TAG, NODES_TAG, node_range, split_count};
pub(crate) use spec::priority;
pub(crate) use spec::{ACCOUNT_TAG, COMMENT_TAG, QOS_TAG};
pub(crate) use submission::{BATCH_TAG, ScriptOutput};
