//! PMI-1 and PMI-2, as the MPICH family speaks them: a table of keys, and a barrier that shares it.

mod mapping;
mod session;
mod table;
mod wire;

pub(crate) use session::Pmi;

/// Every conversation begins with `cmd=`.
pub(crate) const FIRST_BYTE: u8 = b'c';
