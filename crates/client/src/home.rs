//! `ROTA_HOME`, and the files in it. Internal to Rota, with no stable API.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Failure, failure};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

impl Home {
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
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|error| {
            failure!(
                Refused,
                "cannot create {}: {error}; set ROTA_HOME to a folder of yours",
                path.display()
            )
        })?;
        Ok(path)
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("manager.sock")
    }

    pub fn login(&self) -> PathBuf {
        self.0.join("login.json")
    }

    /// `ROTA_SOCKET`, or else the manager that this home is logged in to, or else its own.
    pub fn endpoint(&self) -> Result<Endpoint, Failure> {
        if let Some(socket) = variable("ROTA_SOCKET") {
            return Ok(Endpoint::Local(socket));
        }
        Ok(read_secret(&self.login())?
            .map_or_else(|| Endpoint::Local(self.socket()), Endpoint::Remote))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn read_secret<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        failure!(
            Invalid,
            "cannot read {}: {cause}; remove it, and use a new ticket",
            path.display()
        )
    };
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| unreadable(&error)),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        Err(error) => Err(unreadable(&error)),
    }
}

/// Whole or not at all, and readable by its owner alone.
pub fn write_secret(path: &Path, secret: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec(secret)?)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
