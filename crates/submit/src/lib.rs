//! Turns what a user wrote into what a manager accepts. Job options, a script's `#ROTA` lines and
//! pipeline files are all read by one parser, so an option means the same in each.
//!
//! ```
//! use rota_submit::{JobOptions, PipelineFile};
//!
//! let text = "cpus = 2
//!             jobs.fetch.command = 'echo fetch'
//!             jobs.train = { command = 'echo train', after = 'fetch', cpus = 4 }";
//! let file = PipelineFile::parse(text, "nightly", JobOptions::default())?;
//! let [fetch, train] = &file.pipeline.jobs[..] else { panic!("there are two jobs") };
//! assert_eq!(fetch.job.spec.shape.resources.amount.cpu_milli, 2000);
//! assert_eq!(train.job.spec.shape.resources.amount.cpu_milli, 4000);
//! assert_eq!(train.after, ["fetch"]);
//! # Ok::<(), rota_model::Invalid>(())
//! ```
//!
//! Internal to Rota, with no stable API.

mod changes;
mod draft;
mod files;
mod input;
mod lists;
mod options;
mod pipeline;
mod snapshot;
mod target;

pub use changes::{RetryOptions, UpdateOptions};
pub use draft::{Draft, Program};
pub use input::{key_and_value, parse_time, read_input};
pub use options::JobOptions;
pub use pipeline::PipelineFile;
pub use target::{Target, TargetList, whole_jobs};
