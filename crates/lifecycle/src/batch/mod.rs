//! The life of a batch job.
//!
//! The job runs in *units*: the tasks that start and end together. That is one task of an array,
//! or all the tasks of a gang. A unit is known by the position of its first task.
//!
//! | File | Holds |
//! |---|---|
//! | `state.rs`, `units.rs`, `attempt.rs` | The states of the job, of a unit and of an attempt |
//! | `machine.rs` | Where each input goes |
//! | `demand.rs` | How many grants it asks for, and of what size |
//! | `avoidance.rs` | Which nodes it keeps away from |
//! | `dispatch.rs`, `gang.rs` | From a grant to a launch |
//! | `results.rs` | From an exit to a task's result, and to the job's |
//! | `conditions.rs` | How its parents, and the clock, let it start |
//! | `dormant.rs` | Its smaller form, while it only waits |
//! | `listing.rs` | How it learns its tasks, with `--list-at-start` |
//! | `control.rs`, `amending.rs`, `steps.rs` | What its owner can do |
//! | `step_results.rs` | From a rank's exit to its step's result |
//! | `recovery.rs` | After a restart |
//! | `journal.rs`, `storing.rs` | What is stored before what |

mod amending;
mod attempt;
mod avoidance;
mod conditions;
mod control;
mod demand;
mod dispatch;
mod dormant;
mod gang;
mod journal;
mod listing;
mod machine;
mod recovery;
mod results;
mod state;
mod step_results;
mod steps;
mod storing;
mod units;

pub use dormant::DormantJob;
pub use state::BatchJob;
