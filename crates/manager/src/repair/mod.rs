//! What `rota store repair` makes of the records that were saved from a damaged store.

mod cluster;
mod jobs;
mod losses;
mod records;

pub use cluster::mend;
pub use losses::Losses;
