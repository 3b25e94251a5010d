//! `ROTA_HOME`, and the files in it. Internal to Rota, with no stable API.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Failure, failure};
use serde::Serialize;
use serde::de::DeserializeOwned;

const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

/// The folder where Rota keeps one user's login, and the state of their daemons.
#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

impl Home {
    /// `ROTA_HOME`, or else `rota` in the user's folder for state.
    pub fn from_env() -> Result<Self, Failure> {
        let path = variable("ROTA_HOME")
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("rota")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/state/rota")))
            .and_then(|path| std::path::absolute(path).ok());
        path.map(Self).ok_or_else(|| failure!(Invalid, "there is no home folder; set ROTA_HOME"))
    }

    /// Makes `folder` within the home, private to its owner.
    pub fn create(&self, folder: &str) -> Result<PathBuf, Failure> {
        let path = self.0.join(folder);
        DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(&path).map_err(|error| {
            failure!(
                Refused,
                "cannot create {}: {error}; set ROTA_HOME to a folder of yours",
                path.display()
            )
        })?;
        Ok(path)
    }

    /// Where this home's own manager listens.
    pub fn socket(&self) -> PathBuf {
        self.0.join("manager.sock")
    }

    /// The file that `rota login` writes.
    pub fn login(&self) -> PathBuf {
        self.0.join("login.json")
    }

    /// `ROTA_SOCKET`, or else the manager that this home is logged in to, or else its own.
    pub fn endpoint(&self) -> Result<Endpoint, Failure> {
        if let Some(socket) = variable("ROTA_SOCKET") {
            return Ok(Endpoint::Local(socket));
        }
        Ok(match read_secret(&self.login())? {
            Some(login) => Endpoint::Remote(login),
            None => Endpoint::Local(self.socket()),
        })
    }
}

/// A path from the environment. An empty variable counts as unset.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Reads what [`write_secret`] wrote, or `None` if there is no such file.
pub fn read_secret<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let unreadable = |cause: &dyn Display| {
        failure!(
            Invalid,
            "cannot read {}: {cause}; remove it, and use a new ticket",
            path.display()
        )
    };
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| unreadable(&error)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(unreadable(&error)),
    }
}

/// Writes a file of JSON whole or not at all, readable by its owner alone.
pub fn write_secret(path: &Path, secret: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(PRIVATE_FILE).open(&draft)?;
    file.write_all(&serde_json::to_vec(secret)?)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
