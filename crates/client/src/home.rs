//! `ROTA_HOME`, and the files in it. Internal to Rota, with no stable API.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Failure, Login, failure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::Host;

use crate::in_task::own_socket;

const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

/// The folder where Rota keeps one user's login, and the state of their daemons.
#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

/// Which of the machines that share a home has its manager.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seat {
    pub host: Host,
    /// How the home's owner reaches it from the others, if it listens.
    pub login: Option<Login>,
}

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

    pub fn seat_file(&self) -> PathBuf {
        self.0.join("manager.json")
    }

    /// `None` if any machine may start the manager.
    pub fn seat(&self) -> Result<Option<Seat>, Failure> {
        read_secret(&self.seat_file())
    }

    /// Within a task, its allocation's socket. Elsewhere, the manager that is named.
    pub fn endpoint(&self) -> Result<Endpoint, Failure> {
        own_socket(|| self.named_endpoint().ok()).map_or_else(|| self.named_endpoint(), Ok)
    }

    /// `ROTA_SOCKET`, or else the manager that this home is logged in to, or else its own.
    fn named_endpoint(&self) -> Result<Endpoint, Failure> {
        if let Some(socket) = variable("ROTA_SOCKET") {
            return Ok(Endpoint::Local(socket));
        }
        match read_secret(&self.login())? {
            Some(login) => Ok(Endpoint::Remote(login)),
            None => self.own_endpoint(),
        }
    }

    /// A socket in a shared home leads to the manager only on the manager's machine.
    fn own_endpoint(&self) -> Result<Endpoint, Failure> {
        let socket = self.socket();
        let Some(Seat { host, login }) = self.seat()?.filter(|seat| !seat.host.is_this()) else {
            return Ok(Endpoint::Local(socket));
        };
        // The name may be one that this machine had.
        if UnixStream::connect(&socket).is_ok() {
            return Ok(Endpoint::Local(socket));
        }
        let this = Host::this(&self.0);
        let may_be_here = host.may_have_become(&this) || host.may_have_passed_home_to(&this);
        match login {
            Some(login) if socket.exists() || !may_be_here => Ok(Endpoint::Remote(login)),
            _ if may_be_here => Ok(Endpoint::Local(socket)),
            _ => Err(failure!(
                Unreachable,
                "the manager of {} is on {1}, and takes no calls from other machines; run this on {1}, \
                 or start it there with `rota up --listen 0.0.0.0:7411`. If no manager will run on {1} \
                 again, remove {2}",
                self.0.display(),
                host.name,
                self.seat_file().display()
            )),
        }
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
            "cannot read {}: {cause}; remove it, and if it held a login, use a new ticket",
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
    write_draft(&draft, secret)?;
    fs::rename(draft, path)
}

/// The same, but a file that is there already stays, even if another machine has only just made it.
pub fn create_secret(path: &Path, secret: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().simple().to_string());
    let created = write_draft(&draft, secret).and_then(|()| match fs::hard_link(&draft, path) {
        // Some file systems have no links.
        Err(_) if !path.exists() => fs::rename(&draft, path),
        Ok(()) | Err(_) => Ok(()),
    });
    // It is gone already if it was renamed, or could not be made.
    _ = fs::remove_file(draft);
    created
}

fn write_draft(draft: &Path, secret: &impl Serialize) -> io::Result<()> {
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(PRIVATE_FILE).open(draft)?;
    file.write_all(&serde_json::to_vec(secret)?)?;
    file.sync_all()
}
