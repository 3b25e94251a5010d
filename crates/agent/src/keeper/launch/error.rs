//! Why a launch failed, and whose fault that is.

use std::io;

use nix::errno::Errno;

use super::output_files::OutputFiles;

/// A launch whose program never ran.
pub(crate) struct LaunchError {
    pub(crate) message: String,
    /// The cause would fail any job on this node.
    pub(crate) node_at_fault: bool,
    /// The output files that it may have made before it failed.
    pub(crate) files: Box<OutputFiles>,
}

impl LaunchError {
    /// A failure of something that the job named or asked for.
    pub(super) fn of_job(message: String) -> Self {
        Self { message, node_at_fault: false, files: Box::default() }
    }

    /// A failure of something that the keeper does for any job.
    pub(super) fn of_node(what: &str, error: &io::Error) -> Self {
        use Errno::{EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, EROFS};
        let errno = error.raw_os_error().map(Errno::from_raw);
        let node_at_fault = matches!(errno, Some(EMFILE | ENFILE | ENOMEM | EIO | ENOSPC | EROFS));
        Self { node_at_fault, ..Self::of_job(format!("{what}: {error}")) }
    }
}
