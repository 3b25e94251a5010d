//! Jobs' scripts as real files, since interpreters look for their script again by its path.
//!
//! A script keeps its own name, alone in a folder that cannot be written to. Only its owner can read
//! it. The tasks of a job share one file on each node.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use rota_model::{ByteString, JobId};

use super::account::Account;
use crate::keeper::public_folder::{OPEN_MODE, PublicFolder};
use crate::machine::{self, is_own_folder};

/// In the keeper's folder: the scripts that run as the keeper's own account.
const OWN_FOLDER: &str = "scripts";
/// In the keeper's folder: a link to the folder of other accounts' scripts, which cannot be in there.
const SHARED_LINK: &str = "shared-scripts";

const FALLBACK_NAME: &str = "script";
const LONGEST_NAME_BYTES: usize = 255;
const SCRIPT_MODE: u32 = 0o500;
const SEALED_FOLDER_MODE: u32 = 0o511;

/// The scripts that are in use on the node.
pub(super) struct Scripts {
    keeper_folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    in_use: HashMap<Key, Weak<Script>>,
    shared: Option<PublicFolder>,
    /// Numbers the scripts' folders.
    written: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    job: JobId,
    owner: Option<u32>,
    name: OsString,
    content: blake3::Hash,
}

/// One script's file, which is removed when this is dropped.
pub(crate) struct Script {
    path: PathBuf,
}

impl Script {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if let Some(folder) = self.path.parent() {
            remove_sealed(folder);
        }
    }
}

impl Scripts {
    /// Removes what an earlier keeper left behind.
    pub(super) fn take_over(keeper_folder: &Path) -> Self {
        let scripts = Self { keeper_folder: keeper_folder.to_owned(), state: Mutex::default() };
        scripts.remove_all();
        scripts
    }

    pub(super) fn remove_all(&self) {
        let link = self.keeper_folder.join(SHARED_LINK);
        let shared = fs::read_link(&link).ok();
        for root in shared.into_iter().chain([self.keeper_folder.join(OWN_FOLDER)]) {
            if is_own_folder(&root) {
                for entry in fs::read_dir(&root).into_iter().flatten().flatten() {
                    remove_sealed(&entry.path());
                }
                remove_sealed(&root);
            }
        }
        // Most keepers never make the link.
        _ = fs::remove_file(link);
    }

    /// The file for a job's script. `given_name` is the path that it was submitted by.
    pub(super) fn file(
        &self,
        job: JobId,
        given_name: &ByteString,
        text: &[u8],
        account: Option<&Account>,
    ) -> io::Result<Arc<Script>> {
        let name = given_name.as_path().file_name().filter(|name| name.len() <= LONGEST_NAME_BYTES);
        let key = Key {
            job,
            owner: account.map(|account| account.uid.as_raw()),
            name: name.unwrap_or(FALLBACK_NAME.as_ref()).to_owned(),
            content: blake3::hash(text),
        };
        let mut state = self.state.lock().expect("a panic ends the process");
        let known = state.in_use.get(&key).and_then(Weak::upgrade);
        if let Some(script) = known.filter(|script| script.path.exists()) {
            return Ok(script);
        }

        state.written += 1;
        let place = Path::new(&state.written.to_string()).join(&key.name);
        let own_path = self.keeper_folder.join(OWN_FOLDER).join(&place);
        let script = match account.is_none().then(|| write(own_path, text, None)) {
            Some(Ok(script)) => script,
            // The temporary folder also serves if the keeper's own disk is full.
            None | Some(Err(_)) => {
                write(self.shared_folder(&mut state)?.join(place), text, account)?
            }
        };
        let script = Arc::new(script);
        state.in_use.retain(|_, script| script.strong_count() > 0);
        state.in_use.insert(key, Arc::downgrade(&script));
        Ok(script)
    }

    /// It is made when it is first needed, and again if something has removed it.
    fn shared_folder(&self, state: &mut State) -> io::Result<PathBuf> {
        if let Some(shared) = state.shared.as_ref().filter(|shared| shared.exists()) {
            return Ok(shared.path().to_owned());
        }
        let shared = PublicFolder::make(&machine::public_temp_folder(), "rota-scripts-")?;
        let path = shared.path().to_owned();
        let link = self.keeper_folder.join(SHARED_LINK);
        // Without the link, as on a full disk, the folder is merely left behind in the end.
        _ = fs::remove_file(&link);
        _ = std::os::unix::fs::symlink(&path, link);
        state.shared = Some(shared);
        Ok(path)
    }
}

fn write(path: PathBuf, text: &[u8], account: Option<&Account>) -> io::Result<Script> {
    // If anything fails, dropping this removes what has been made.
    let script = Script { path };
    let folder = script.path.parent().expect("a script has a folder of its own");
    DirBuilder::new().recursive(true).mode(OPEN_MODE).create(folder)?;
    let mut file =
        File::options().write(true).create_new(true).mode(SCRIPT_MODE).open(&script.path)?;
    file.write_all(text)?;
    if let Some(account) = account {
        fchown(&file, Some(account.uid.as_raw()), Some(account.gid.as_raw()))?;
    }
    // A task that saved its results beside its script would lose them, so that must fail.
    fs::set_permissions(folder, Permissions::from_mode(SEALED_FOLDER_MODE))?;
    Ok(script)
}

fn remove_sealed(folder: &Path) {
    if !is_own_folder(folder) {
        return;
    }
    let removed = fs::set_permissions(folder, Permissions::from_mode(OPEN_MODE))
        .and_then(|()| fs::remove_dir_all(folder));
    if let Err(error) = removed {
        tracing::warn!(folder = %folder.display(), %error, "cannot remove a script");
    }
}
