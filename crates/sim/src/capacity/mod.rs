//! How many tasks of one size a job could run at once, after SystemML's `YarnClusterAnalyzer`.
//!
//! What is in use is ignored: this is what could run, not what can start now.

mod java;
mod question;

pub use java::{java_heap_mib, with_java_heap};
pub use question::{Answer, Node, Problem, Question};
