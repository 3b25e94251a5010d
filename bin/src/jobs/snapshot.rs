//! `--send`: a folder as one archive. The same files give the same bytes, so they are stored once.

use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use rota_model::limits::{SNAPSHOT_BYTES, SNAPSHOT_FILES_BYTES};
use rota_model::{Invalid, invalid};

/// A file's header in the archive.
const HEADER_BYTES: u64 = 512;

pub(super) fn pack(folder: &Path) -> Result<Vec<u8>, Invalid> {
    let fault = |cause: &dyn std::fmt::Display| invalid!("--send {}: {cause}", folder.display());
    if !folder.is_dir() {
        return Err(fault(&"it is not a folder"));
    }
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false).require_git(false).add_custom_ignore_filename(".rotaignore");
    walk.filter_entry(|entry| entry.file_name() != ".git").sort_by_file_name(Ord::cmp);
    let (mut paths, mut bytes, mut largest) = (Vec::new(), 0, (0, folder.to_owned()));
    let too_large = |limit: String, largest: &Path| {
        fault(&format_args!(
            "it is past the limit of {limit}; list large files, such as {}, in .gitignore or .rotaignore",
            largest.display()
        ))
    };
    for entry in walk.build().skip(1) {
        let entry = entry.map_err(|it| fault(&it))?;
        let metadata = entry.metadata().map_err(|it| fault(&it))?;
        // Sockets and the like cannot be copied.
        if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
            bytes += HEADER_BYTES + metadata.len();
            largest = largest.max((metadata.len(), entry.path().to_owned()));
            paths.push(entry.into_path());
        }
        if bytes > SNAPSHOT_FILES_BYTES {
            return Err(too_large(format!("{} MiB", SNAPSHOT_FILES_BYTES >> 20), &largest.1));
        }
    }
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    for path in paths {
        let name = path.strip_prefix(folder).unwrap_or(&path);
        archive
            .append_path_with_name(&path, name)
            .map_err(|it| fault(&format_args!("{}: {it}", name.display())))?;
        if archive.get_ref().get_ref().len() > SNAPSHOT_BYTES {
            return Err(too_large(
                format!("{} MiB once compressed", SNAPSHOT_BYTES >> 20),
                &largest.1,
            ));
        }
    }
    archive.into_inner().and_then(GzEncoder::finish).map_err(|it| fault(&it))
}
