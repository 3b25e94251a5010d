//! Whom a task runs as, when the keeper is root.

use std::ffi::CString;
use std::io;

use nix::unistd::{self, Gid, Uid, User};

#[derive(Clone)]
pub(super) struct Account {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    /// As the kernel takes them.
    pub(super) groups: Vec<libc::gid_t>,
}

impl Account {
    /// `None` if the task runs as the keeper itself.
    pub(super) fn for_task(user: &str, allow_root: bool) -> Result<Option<Self>, String> {
        if !unistd::geteuid().is_root() {
            return Ok(None);
        }
        let found = if user == "root" { None } else { Some(Self::look_up(user)?) };
        match found.filter(|account| !account.uid.is_root()) {
            None if !allow_root => {
                Err("its agent runs root's jobs only with --allow-root".to_owned())
            }
            None if user != "root" => {
                Err(format!("the account {user:?} is root under another name"))
            }
            account => Ok(account),
        }
    }

    fn look_up(name: &str) -> Result<Self, String> {
        let missing = || format!("there is no account {name:?}; create it there");
        let User { uid, gid, .. } = User::from_name(name).ok().flatten().ok_or_else(missing)?;
        let groups = unistd::getgrouplist(&CString::new(name).map_err(|_| missing())?, gid);
        Ok(Self {
            uid,
            gid,
            groups: groups.map_err(|_| missing())?.into_iter().map(Gid::as_raw).collect(),
        })
    }
}

/// Runs `work` with the account's rights to files. Only the spawning thread may call this: the
/// ids are the thread's own, but the groups are the process's.
pub(super) fn with_rights<T>(
    account: Option<&Account>,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let Some(account) = account else { return work() };
    let own_groups = unistd::getgroups()?;
    unistd::setgroups(&account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    let own = (unistd::setfsgid(account.gid), unistd::setfsuid(account.uid));
    let result = work();
    unistd::setfsuid(own.1);
    unistd::setfsgid(own.0);
    unistd::setgroups(&own_groups)?;
    result
}
