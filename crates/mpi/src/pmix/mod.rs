//! PMIx, as Open MPI speaks it. OpenPMIx does the work, and is loaded when the first rank connects.
//!
//! | File | Holds |
//! |---|---|
//! | `relay.rs` | Passing ranks on to the library's own port, and answering its requests |
//! | `library.rs` | Loading the library, and telling it of the world |
//! | `upcalls.rs` | What the library calls, on a thread of its own |
//! | `ffi.rs` | The types of the PMIx standard's binary interface |

mod ffi;
mod library;
mod relay;
mod upcalls;

pub(crate) use relay::Pmix;
