//! How the ranks of an MPI program find each other.

use serde::{Deserialize, Serialize};

/// The protocols by which MPI programs in a gang or a step may find each other.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mpi {
    /// Whichever the program speaks.
    #[default]
    Auto,
    /// PMI-1 and PMI-2, for the MPICH family.
    Pmi,
    /// PMIx, for Open MPI.
    Pmix,
    None,
}

crate::enum_text::named_as_in_json!(Mpi);

impl Mpi {
    pub fn is_auto(&self) -> bool {
        *self == Self::Auto
    }
}
