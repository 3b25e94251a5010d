//! The files that a job's tasks get of their own: a scratch folder, and a container's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::bounds::at_most;
use crate::node::{ANY_IMAGE, FOLDER_IMAGE, IMAGE_OFFER, OFFERED, SCRATCH_OFFER};
use crate::{Invalid, Name, invalid, limits};

/// Apptainer's own files. Any other path is taken for an unpacked folder.
const IMAGE_FILE_ENDINGS: [&str; 5] = [".sif", ".simg", ".img", ".sqsh", ".squashfs"];
/// What Apptainer reads from a local archive or daemon, with no `//` after the colon.
const LOCAL_SCHEMES: [&str; 4] = ["docker-archive:", "docker-daemon:", "oci-archive:", "oci:"];

/// What `--scratch`, `--image` and `--mount` ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    /// A private folder on each node, which is removed when the attempt ends.
    pub scratch: bool,
    /// A folder, an image's file, or an address such as `docker://debian`.
    pub image: Option<String>,
    pub mounts: Vec<Mount>,
}

/// A path of the node's that is seen inside a container. It is written `SRC[:DST[:ro]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    /// It may be relative to the task's working folder.
    pub source: String,
    /// An absolute path. With none, it is the source's own.
    pub destination: Option<String>,
    pub read_only: bool,
}

impl Sandbox {
    /// The labels of the nodes that can give this.
    pub fn required_labels(&self) -> impl Iterator<Item = (Name, Name)> {
        let scratch = self.scratch.then(|| (SCRATCH_OFFER.into(), OFFERED.into()));
        let image = self.image.as_deref().map(|image| {
            let is_file = IMAGE_FILE_ENDINGS.iter().any(|ending| image.ends_with(ending));
            let allowed = if is_file || Self::is_address(image) {
                ANY_IMAGE.into()
            } else {
                format!("{ANY_IMAGE}|{FOLDER_IMAGE}").into()
            };
            (IMAGE_OFFER.into(), allowed)
        });
        scratch.into_iter().chain(image)
    }

    /// Whether an image is one that Apptainer fetches or converts, and not a path.
    pub fn is_address(image: &str) -> bool {
        image.contains("://") || LOCAL_SCHEMES.iter().any(|scheme| image.starts_with(scheme))
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        match &self.image {
            None if !self.mounts.is_empty() => {
                return Err(invalid!("--mount shows a path inside a container; add --image"));
            }
            None => {}
            Some(image) => check_path("--image", image)?,
        }
        at_most("the mounts", self.mounts.len(), limits::MOUNTS, "paths")?;
        self.mounts.iter().try_for_each(Mount::validate)
    }
}

impl Mount {
    fn validate(&self) -> Result<(), Invalid> {
        for path in [&self.source].into_iter().chain(&self.destination) {
            check_path("a path of --mount", path)?;
            if path.contains(':') {
                return Err(invalid!("--mount cannot take {path:?}; use a path with no colon"));
            }
        }
        let Some(destination) = &self.destination else { return Ok(()) };
        let mut parts = destination.split('/').filter(|part| !matches!(*part, "" | "."));
        if !destination.starts_with('/')
            || parts.clone().next().is_none()
            || parts.any(|part| part == "..")
        {
            return Err(invalid!(
                "{destination:?} cannot be a mount's destination; give an absolute path below /, \
                 as in data:/data:ro"
            ));
        }
        Ok(())
    }
}

fn check_path(what: &str, path: &str) -> Result<(), Invalid> {
    if path.is_empty() || path.contains(char::is_control) {
        return Err(invalid!("{what} is empty or holds a control character; correct it"));
    }
    at_most(what, path.len(), limits::NAME_BYTES, "bytes")
}

impl FromStr for Mount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (source, destination, mode) = match text.split(':').collect::<Vec<_>>()[..] {
            [source] => (source, "", "rw"),
            [source, destination] => (source, destination, "rw"),
            [source, destination, mode @ ("ro" | "rw")] => (source, destination, mode),
            _ => return Err(invalid!("write a mount as SRC, SRC:DST or SRC:DST:ro")),
        };
        let mount = Self {
            source: source.to_owned(),
            destination: (!destination.is_empty()).then(|| destination.to_owned()),
            read_only: mode == "ro",
        };
        mount.validate()?;
        Ok(mount)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let destination = self.destination.as_deref().unwrap_or_default();
        write!(f, "{}:{destination}:{}", self.source, if self.read_only { "ro" } else { "rw" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_reads_back_as_it_is_written() {
        for text in ["data", "/a b:/c", "/a:/c:ro", "/a::ro", "a,b:/c:rw"] {
            let mount: Mount = text.parse().unwrap();
            assert_eq!(mount.to_string().parse::<Mount>().unwrap(), mount);
            assert_eq!(mount.read_only, text.ends_with(":ro"));
        }
        for text in
            ["", ":/a", "a:b", "a:ro", "a:/", "a:/.", "a:/b/..", "a:/b:RO", "a:/b:ro:c", "a\n"]
        {
            assert!(text.parse::<Mount>().is_err(), "{text:?}");
        }
    }
}
