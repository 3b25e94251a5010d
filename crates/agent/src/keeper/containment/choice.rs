//! Which form of containment a keeper uses.

use std::io;
use std::path::Path;

use super::cgroups::Cgroups;
use super::interface::Containment;
use super::subreapers::Subreapers;

/// Uses the `delegated` cgroup if there is one and it works. Either form kills whatever an earlier
/// keeper of this folder left behind.
pub(crate) fn take_over(
    folder: &Path,
    delegated: Option<&Path>,
) -> io::Result<Box<dyn Containment>> {
    let Some(delegated) = delegated else { return Ok(Box::new(Subreapers::take_over(folder)?)) };
    match Cgroups::take_over(folder, delegated) {
        Ok(cgroups) => Ok(Box::new(cgroups)),
        Err(error) => {
            let mut subreapers = Subreapers::take_over(folder)?;
            subreapers.excuse = format!("{} cannot be used: {error}", delegated.display());
            tracing::warn!("tasks get no cgroups, since {}", subreapers.excuse);
            Ok(Box::new(subreapers))
        }
    }
}
