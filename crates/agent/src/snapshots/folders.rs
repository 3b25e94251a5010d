//! A node's snapshots: one archive of each, and one copy for each job, which its tasks there share.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::unistd::{User, geteuid};
use rota_model::{JobId, limits};
use rota_protocol::agent::BlobId;
use uuid::Uuid;

/// After its last use.
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Folders {
    archives: PathBuf,
    copies: PathBuf,
    cluster: Uuid,
}

impl Folders {
    /// Other accounts cannot enter root's state folder, so a root agent makes its copies elsewhere.
    pub(crate) fn new(folder: &Path, agent: Uuid, cluster: Uuid) -> Self {
        let shared = || std::env::temp_dir().join(format!("rota-{}", agent.simple()));
        let copies = if geteuid().is_root() { shared() } else { folder.join("copies") };
        Self { archives: folder.join("snapshots"), copies, cluster }
    }

    fn archive(&self, snapshot: BlobId) -> PathBuf {
        self.archives.join(snapshot.digest.to_hex().as_str())
    }

    fn copy(&self, job: JobId) -> PathBuf {
        self.copies.join(format!("{}-{job}", self.cluster.simple()))
    }

    /// In a shared temporary folder, someone else may have made it first.
    fn is_own(&self) -> bool {
        self.copies.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw())
    }

    pub(super) fn has_archive(&self, snapshot: BlobId) -> bool {
        touch(&self.archive(snapshot))
    }

    pub(super) fn find(&self, job: JobId) -> Option<PathBuf> {
        Some(self.copy(job)).filter(|copy| self.is_own() && touch(copy))
    }

    /// The archive and the copy each appear whole or not at all.
    pub(super) fn unpack(
        &self,
        job: JobId,
        user: &str,
        snapshot: BlobId,
        fetched: Option<Vec<u8>>,
    ) -> io::Result<PathBuf> {
        if let Some(content) = fetched {
            fs::create_dir_all(&self.archives)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.archives)?;
            io::Write::write_all(&mut draft, &content)?;
            draft.as_file().sync_all()?;
            draft.persist(self.archive(snapshot))?;
        }
        if let Some(copy) = self.find(job) {
            return Ok(copy);
        }
        DirBuilder::new().recursive(true).mode(0o711).create(&self.copies)?;
        if !self.is_own() {
            return Err(io::Error::other(format!(
                "{} is someone else's; remove it",
                self.copies.display()
            )));
        }
        fs::set_permissions(&self.copies, fs::Permissions::from_mode(0o711))?;
        // Nobody else can reach into the draft until it is whole and has its owner.
        let draft = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&self.copies)?;
        let (root, archive) = (
            draft.path().join("copy"),
            flate2::read::GzDecoder::new(File::open(self.archive(snapshot))?),
        );
        let mut archive = tar::Archive::new(archive.take(2 * limits::SNAPSHOT_FILES_BYTES));
        archive.set_preserve_mtime(false);
        archive.unpack(&root)?;
        fs::set_permissions(&root, fs::Permissions::from_mode(0o700))?;
        if let Some(user) = User::from_name(user)?.filter(|_| geteuid().is_root()) {
            for entry in walkdir::WalkDir::new(&root) {
                lchown(entry?.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
        }
        fs::rename(root, self.copy(job)).map(|()| self.copy(job))
    }

    pub(crate) fn expire(&self, keep_for: Duration, active: &HashSet<JobId>) {
        let active: HashSet<_> = active.iter().filter_map(|&job| self.find(job)).collect();
        let folders = [Some(&self.archives), Some(&self.copies).filter(|_| self.is_own())];
        for entry in folders.into_iter().flatten().flat_map(fs::read_dir).flatten().flatten() {
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age > Some(keep_for.clamp(Duration::from_secs(60), KEPT_FOR))
                && !active.contains(&entry.path())
            {
                _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }
}

/// Says whether it is there.
fn touch(path: &Path) -> bool {
    File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}
