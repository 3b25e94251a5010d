//! Turning the options of `sbatch` or `srun` into one of Rota's jobs.
//!
//! An allocation of several nodes is a gang whose first member alone runs the script.

mod script;
mod size;
mod submission;
#[cfg(test)]
mod tests;

pub use script::from_script;
pub(crate) use script::{SBATCH_SYNTAX, directives};
pub(crate) use size::{MEMBERS_TAG, take_whole_nodes};
pub(crate) use submission::{ScriptOutput, export, submission};
