//! Removing a folder whose content a task has chosen.
//!
//! The task may have taken away every permission, nested folders past the longest path, or left
//! links to what must stay. So each folder is moved up into one of the keeper's before it is entered.
//! No path is then long, none passes through a link, and nothing recurses. A mount point cannot be
//! moved, and so is never entered.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::keeper::public_folder::OPEN_MODE;

pub(super) const PRIVATE_MODE: u32 = 0o700;
/// The name of the task's own folder within the keeper's.
const FOLDER: &str = "scratch";

/// The keeper's folder round one that a task writes to. It is made beforehand, since the task may
/// fill the disk.
pub(crate) struct Removal {
    outer: PathBuf,
}

impl Removal {
    pub(super) fn prepare(outer: PathBuf) -> io::Result<Self> {
        DirBuilder::new().mode(OPEN_MODE).create(&outer)?;
        Ok(Self { outer })
    }

    /// For a folder that an earlier keeper prepared, and may have begun to remove.
    pub(super) fn resume(outer: PathBuf) -> Self {
        Self { outer }
    }

    /// Where the task's folder belongs.
    pub(super) fn folder(&self) -> PathBuf {
        self.outer.join(FOLDER)
    }

    /// Removes as much as it can, and gives the first error. It may take long.
    pub(crate) fn run(self) -> io::Result<()> {
        // The folders that are moved up have the task's modes, and their files must stay its own.
        fs::set_permissions(&self.outer, Permissions::from_mode(PRIVATE_MODE))?;
        let mut errors = FirstError::default();
        let entries = fs::read_dir(&self.outer)?.flatten();
        let mut waiting: Vec<_> = entries.map(|entry| Work::Empty(entry.path())).collect();
        while let Some(work) = waiting.pop() {
            match work {
                Work::MoveUp(folder) => {
                    open_up(&folder);
                    let place = self.outer.join(Uuid::new_v4().to_string());
                    let moved = fs::rename(folder, &place);
                    errors.note(moved.map(|()| waiting.push(Work::Empty(place))));
                }
                Work::Empty(folder) => {
                    let emptied = empty(folder, &mut waiting, &mut errors);
                    errors.note(emptied);
                }
                Work::Remove(folder) => errors.note(fs::remove_dir(folder)),
            }
        }
        errors.note(fs::remove_dir(&self.outer));
        errors.0.map_or(Ok(()), Err)
    }
}

/// What is still to be done to a folder. Folders are moved up one at a time, so that on a full disk
/// the outer folder need not grow before something has been removed.
enum Work {
    MoveUp(PathBuf),
    Empty(PathBuf),
    Remove(PathBuf),
}

#[derive(Default)]
struct FirstError(Option<io::Error>);

impl FirstError {
    fn note(&mut self, result: io::Result<()>) {
        self.0 = self.0.take().or(result.err());
    }
}

/// Removes the files in an entry of the outer folder, and adds the rest of the work to `waiting`.
fn empty(folder: PathBuf, waiting: &mut Vec<Work>, errors: &mut FirstError) -> io::Result<()> {
    // It may have been swapped for a link just before it was moved.
    if !fs::symlink_metadata(&folder)?.is_dir() {
        return fs::remove_file(folder);
    }
    open_up(&folder);
    let entries = fs::read_dir(&folder)?;
    waiting.push(Work::Remove(folder));
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            waiting.push(Work::MoveUp(entry.path()));
        } else {
            errors.note(fs::remove_file(entry.path()));
        }
    }
    Ok(())
}

/// Root needs no permissions, and must not risk changing those of what a link points to.
fn open_up(folder: &Path) {
    let is_folder = || fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir());
    if !nix::unistd::geteuid().is_root() && is_folder() {
        // If this fails, so does the removal, and that is reported.
        _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE_MODE));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn deep_and_sealed_folders_go_and_what_a_link_points_to_stays() {
        let base = tempfile::tempdir().unwrap();
        let [kept, outer] = ["kept", "outer"].map(|name| base.path().join(name));
        let removal = Removal::prepare(base.path().join("1")).unwrap();
        let scratch = removal.folder();
        for folder in [&kept, &scratch] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        symlink(&kept, scratch.join("link")).unwrap();
        // Three times as deep as a path can be long.
        for _ in 0..3000 {
            fs::create_dir(&outer).unwrap();
            fs::rename(&scratch, outer.join("sub")).unwrap();
            fs::set_permissions(outer.join("sub"), Permissions::from_mode(0o000)).unwrap();
            fs::rename(&outer, &scratch).unwrap();
        }
        removal.run().unwrap();
        assert_eq!(fs::read_dir(base.path()).unwrap().count(), 1);
        assert!(kept.join("file").exists());
    }
}
