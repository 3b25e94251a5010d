//! `--send`: a folder as one archive. The same files give the same bytes, so they are stored once.

use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rota_model::limits::{SNAPSHOT_BYTES, SNAPSHOT_FILES_BYTES};
use rota_model::{Invalid, invalid};

/// The size of a file's header in the archive.
const HEADER_BYTES: u64 = 512;

/// Packs what `.gitignore` and `.rotaignore` leave of a folder, as a gzipped tar.
pub(crate) fn pack(folder: &Path) -> Result<Vec<u8>, Invalid> {
    Contents::list(folder)
        .and_then(|contents| contents.archive(folder))
        .map_err(|cause| invalid!("--send {}: {cause}", folder.display()))
}

/// The entries of a folder that are to be sent.
struct Contents {
    paths: Vec<PathBuf>,
    /// The size and the path of the largest, which an error names as one to leave out.
    largest: (u64, PathBuf),
}

impl Contents {
    fn list(folder: &Path) -> Result<Self, String> {
        if !folder.is_dir() {
            return Err("it is not a folder".to_owned());
        }
        let walk = ignore::WalkBuilder::new(folder)
            .hidden(false)
            .require_git(false)
            .add_custom_ignore_filename(".rotaignore")
            .filter_entry(|entry| entry.file_name() != ".git")
            .sort_by_file_name(Ord::cmp)
            .build();
        let mut contents = Self { paths: Vec::new(), largest: (0, folder.to_owned()) };
        let mut total_bytes = 0;
        // The first entry is the folder itself.
        for entry in walk.skip(1) {
            let entry = entry.map_err(|error| error.to_string())?;
            let metadata = entry.metadata().map_err(|error| error.to_string())?;
            let can_be_copied = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
            if !can_be_copied {
                continue;
            }
            total_bytes += HEADER_BYTES + metadata.len();
            contents.largest = contents.largest.max((metadata.len(), entry.path().to_owned()));
            contents.paths.push(entry.into_path());
            if total_bytes > SNAPSHOT_FILES_BYTES {
                return Err(contents.too_large(&format!("{} MiB", SNAPSHOT_FILES_BYTES >> 20)));
            }
        }
        Ok(contents)
    }

    fn archive(&self, folder: &Path) -> Result<Vec<u8>, String> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive.mode(tar::HeaderMode::Deterministic);
        archive.follow_symlinks(false);
        for path in &self.paths {
            let name = path.strip_prefix(folder).unwrap_or(path);
            archive
                .append_path_with_name(path, name)
                .map_err(|error| format!("{}: {error}", name.display()))?;
            let compressed = archive.get_ref().get_ref();
            if compressed.len() > SNAPSHOT_BYTES {
                let limit = format!("{} MiB once compressed", SNAPSHOT_BYTES >> 20);
                return Err(self.too_large(&limit));
            }
        }
        archive.into_inner().and_then(GzEncoder::finish).map_err(|error| error.to_string())
    }

    fn too_large(&self, limit: &str) -> String {
        let (_, largest) = &self.largest;
        format!(
            "it is past the limit of {limit}; list large files, such as {}, in .gitignore or .rotaignore",
            largest.display()
        )
    }
}
