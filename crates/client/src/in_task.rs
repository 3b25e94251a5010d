//! Which manager a command within a task talks to.

use std::env;
use std::os::unix::ffi::OsStrExt;

use rota_protocol::allocation::{AllocationSocket, STANDS_FOR_VARIABLE, manager_names};
use rota_protocol::endpoint::Endpoint;

/// The socket of this process's allocation, unless the task has named another manager that exists.
/// `named` gives the manager that `ROTA_HOME` and `ROTA_SOCKET` lead to.
pub(crate) fn own_socket(named: impl FnOnce() -> Option<Endpoint>) -> Option<Endpoint> {
    let submitters_names = env::var_os(STANDS_FOR_VARIABLE)?;
    let socket = AllocationSocket::from_env()?;
    let [home, manager] =
        ["ROTA_HOME", "ROTA_SOCKET"].map(|name| env::var_os(name).unwrap_or_default());
    let names_another = !(home.is_empty() && manager.is_empty())
        && manager_names(home.as_bytes(), manager.as_bytes()) != submitters_names.as_bytes();
    let exists = |named| !matches!(named, Endpoint::Local(socket) if !socket.exists());
    if names_another && named().is_some_and(exists) {
        return None;
    }
    Some(Endpoint::Allocation(socket))
}
