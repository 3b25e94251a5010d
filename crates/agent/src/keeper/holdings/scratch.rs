//! The folders of `--scratch`.
//!
//! They are all in one folder of the keeper's, and each lies in a parent of its own that its task
//! cannot write to. A link in the keeper's folder leads the next keeper to them, should this one die.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use super::removal::{PRIVATE_MODE, Removal};
use crate::keeper::public_folder::PublicFolder;
use crate::machine::{self, is_own_folder};

/// In the keeper's folder, followed by the name of the folder that it leads to.
const LINK_PREFIX: &str = "scratch-of-";

/// Makes scratch folders.
pub(super) struct Scratch {
    keeper_folder: PathBuf,
    base: Option<PublicFolder>,
    made: u64,
}

impl Scratch {
    /// Removes what an earlier keeper left behind, in the background.
    pub(super) fn take_over(keeper_folder: &Path) -> Self {
        let scratch = Self { keeper_folder: keeper_folder.to_owned(), base: None, made: 0 };
        let links = scratch.links();
        if !links.is_empty() {
            tokio::task::spawn_blocking(|| remove_bases(links));
        }
        scratch
    }

    /// A new empty folder of the keeper's own account, below `within` or the temporary folder.
    pub(super) fn make(&mut self, within: Option<&Path>) -> io::Result<Removal> {
        self.made += 1;
        let number = self.made.to_string();
        let removal = Removal::prepare(self.base(within)?.join(number))?;
        DirBuilder::new().mode(PRIVATE_MODE).create(removal.folder())?;
        Ok(removal)
    }

    pub(super) fn remove_all(&self) {
        remove_bases(self.links());
    }

    /// It is made when it is first needed, and again if it is gone or is wanted elsewhere.
    fn base(&mut self, within: Option<&Path>) -> io::Result<&Path> {
        let is_usable = |base: &PublicFolder| {
            base.exists() && within.is_none_or(|within| base.path().starts_with(within))
        };
        let base = match self.base.take().filter(is_usable) {
            Some(base) => base,
            None => self.new_base(within)?,
        };
        Ok(self.base.insert(base).path())
    }

    fn new_base(&self, within: Option<&Path>) -> io::Result<PublicFolder> {
        let parent = within.map_or_else(machine::public_temp_folder, Path::to_owned);
        let base = PublicFolder::make(&parent, "rota-scratch-")?;
        let name = base.path().file_name().unwrap_or_default().display();
        let link = self.keeper_folder.join(format!("{LINK_PREFIX}{name}"));
        if let Err(error) = symlink(base.path(), link) {
            // With no link, no keeper would ever remove it.
            _ = fs::remove_dir(base.path());
            return Err(error);
        }
        Ok(base)
    }

    fn links(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.keeper_folder).into_iter().flatten().flatten();
        let links =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(LINK_PREFIX));
        links.map(|entry| entry.path()).collect()
    }
}

fn remove_bases(links: Vec<PathBuf>) {
    for link in links {
        // After a reboot, anyone may have made a folder of that name.
        if let Some(base) = fs::read_link(&link).ok().filter(|base| is_own_folder(base))
            && let Err(error) = remove_base(&base)
        {
            tracing::warn!(%error, "cannot remove all of {}", base.display());
            continue;
        }
        // A link that stays is only looked at again.
        _ = fs::remove_file(link);
    }
}

fn remove_base(base: &Path) -> io::Result<()> {
    for entry in fs::read_dir(base)? {
        Removal::resume(entry?.path()).run()?;
    }
    fs::remove_dir(base)
}
