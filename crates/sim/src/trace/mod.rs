//! A workload, read from any of the formats that Rota knows.

mod alibaba;
mod export;
pub(crate) mod input;
mod read;
mod sacct;
mod sacct_rows;
pub(crate) mod sls;
mod swf;
#[cfg(test)]
mod tests;
mod vary;
mod workload;

pub use export::EXPORT_HEADER;
pub(crate) use workload::Job;
pub use workload::Trace;
