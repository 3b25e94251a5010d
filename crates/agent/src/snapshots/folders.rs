//! A node's snapshots: one archive of each, and one copy for each job, which its tasks there share.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::unistd::{User, geteuid};
use rota_model::{JobId, limits};
use rota_protocol::agent::BlobId;
use uuid::Uuid;

use crate::machine;

/// An archive or a copy is kept for `keep_jobs` after its last use, within these bounds.
const KEPT_AT_LEAST: Duration = Duration::from_secs(60);
const KEPT_AT_MOST: Duration = Duration::from_secs(24 * 60 * 60);
/// Unpacking stops here. It leaves room for an archive's headers.
const UNPACKED_BYTES: u64 = 2 * limits::SNAPSHOT_FILES_BYTES;
/// Anyone may pass through the folder of copies, and only a copy's owner may enter that.
const COPIES_MODE: u32 = 0o711;
const PRIVATE_MODE: u32 = 0o700;

/// Where a node keeps the archives that it has fetched, and the copies made from them.
#[derive(Clone)]
pub(crate) struct Folders {
    archives: PathBuf,
    copies: PathBuf,
    cluster: Uuid,
}

impl Folders {
    /// Other accounts cannot enter root's state folder, so a root agent makes its copies elsewhere.
    pub(crate) fn new(folder: &Path, agent: Uuid, cluster: Uuid) -> Self {
        let shared = || machine::public_temp_folder().join(format!("rota-{}", agent.simple()));
        let copies = if geteuid().is_root() { shared() } else { folder.join("copies") };
        Self { archives: folder.join("snapshots"), copies, cluster }
    }

    fn archive(&self, snapshot: BlobId) -> PathBuf {
        self.archives.join(snapshot.digest.to_hex().as_str())
    }

    fn copy(&self, job: JobId) -> PathBuf {
        self.copies.join(format!("{}-{job}", self.cluster.simple()))
    }

    /// Whether the folder of copies is the agent's. Someone else may have made it first.
    fn is_own(&self) -> bool {
        machine::is_own_folder(&self.copies)
    }

    pub(super) fn has_archive(&self, snapshot: BlobId) -> bool {
        touch(&self.archive(snapshot))
    }

    /// The job's copy, if it has been made. This counts as a use of it.
    pub(super) fn find(&self, job: JobId) -> Option<PathBuf> {
        Some(self.copy(job)).filter(|copy| self.is_own() && touch(copy))
    }

    /// Stores the archive if it has just been `fetched`, and makes the job's copy of it. Each appears
    /// whole or not at all.
    pub(super) fn unpack(
        &self,
        job: JobId,
        user: &str,
        snapshot: BlobId,
        fetched: Option<Vec<u8>>,
    ) -> io::Result<PathBuf> {
        if let Some(content) = fetched {
            self.store_archive(snapshot, &content)?;
        }
        if let Some(copy) = self.find(job) {
            return Ok(copy);
        }
        self.make_copies_folder()?;
        // Nobody else can reach into the draft until it is whole and has its owner.
        let private = Permissions::from_mode(PRIVATE_MODE);
        let draft =
            tempfile::Builder::new().permissions(private.clone()).tempdir_in(&self.copies)?;
        let root = draft.path().join("copy");
        let content = flate2::read::GzDecoder::new(File::open(self.archive(snapshot))?);
        let mut archive = tar::Archive::new(content.take(UNPACKED_BYTES));
        archive.set_preserve_mtime(false);
        archive.unpack(&root)?;
        fs::set_permissions(&root, private)?;
        if let Some(user) = User::from_name(user)?.filter(|_| geteuid().is_root()) {
            for entry in walkdir::WalkDir::new(&root) {
                lchown(entry?.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
        }
        let copy = self.copy(job);
        fs::rename(root, &copy)?;
        Ok(copy)
    }

    fn store_archive(&self, snapshot: BlobId, content: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.archives)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.archives)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(self.archive(snapshot))?;
        Ok(())
    }

    fn make_copies_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(COPIES_MODE).create(&self.copies)?;
        if !self.is_own() {
            let message = format!("{} is someone else's; remove it", self.copies.display());
            return Err(io::Error::other(message));
        }
        fs::set_permissions(&self.copies, Permissions::from_mode(COPIES_MODE))
    }

    /// For a node that has left, since no later agent will come to expire them.
    pub(crate) fn remove_copies(&self) {
        if self.is_own()
            && let Err(error) = fs::remove_dir_all(&self.copies)
        {
            tracing::warn!(%error, "cannot remove {}", self.copies.display());
        }
    }

    /// Removes the archives and copies that have not been used for a while, but no `active` job's.
    pub(crate) fn expire(&self, keep_for: Duration, active: &HashSet<JobId>) {
        let keep_for = keep_for.clamp(KEPT_AT_LEAST, KEPT_AT_MOST);
        let in_use: HashSet<_> = active.iter().filter_map(|&job| self.find(job)).collect();
        let folders = [Some(&self.archives), Some(&self.copies).filter(|_| self.is_own())];
        for entry in folders.into_iter().flatten().flat_map(fs::read_dir).flatten().flatten() {
            let path = entry.path();
            let last_use = entry.metadata().and_then(|metadata| metadata.modified());
            let is_old = last_use.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > keep_for));
            if is_old && !in_use.contains(&path) {
                // Whatever cannot be removed now is tried again at the next expiry.
                _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            }
        }
    }
}

/// Marks a file or a folder as used just now, and says whether it is there.
fn touch(path: &Path) -> bool {
    File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}
