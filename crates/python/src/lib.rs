//! `rota._native`: what the Python package needs from Rust. `rota/_native.pyi` gives its types.
//!
//! It decides nothing. Options are read by the command line's own parsers, and calls are run by
//! `rota-executor`.

#![cfg(feature = "module")]

mod cluster;
mod errors;
mod executor;
mod options;
mod waiting;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::cluster::Cluster;
    #[pymodule_export]
    use crate::executor::{Function, Pool};
    #[pymodule_export]
    use crate::options::{Draft, option_kinds};
    #[pymodule_export]
    use crate::worker::Link;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
