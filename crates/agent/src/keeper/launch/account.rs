//! Whom a task runs as, when the keeper is root.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{self, Gid, Uid, User};

/// How long the result of a lookup is used for.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// An account other than the keeper's own.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    /// All its groups, as the kernel takes them.
    pub(super) groups: Vec<libc::gid_t>,
}

/// The accounts that were looked up a moment ago. A lookup can cost more than a short task.
#[derive(Default)]
pub(super) struct Accounts(HashMap<String, (Instant, Account)>);

impl Accounts {
    /// `None` if the task runs as the keeper itself.
    pub(super) fn for_task(
        &mut self,
        user: &str,
        allow_root: bool,
    ) -> Result<Option<Account>, String> {
        if !unistd::geteuid().is_root() {
            return Ok(None);
        }
        let found = if user == "root" { None } else { Some(self.find(user)?) };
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

    fn find(&mut self, name: &str) -> Result<Account, String> {
        if let Some((_, account)) = self.0.get(name).filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(account.clone());
        }
        let account = Account::look_up(name)?;
        self.0.insert(name.to_owned(), (Instant::now(), account.clone()));
        Ok(account)
    }
}

impl Account {
    fn look_up(name: &str) -> Result<Self, String> {
        let missing = || format!("there is no account {name:?}; create it there");
        let User { uid, gid, .. } = User::from_name(name).ok().flatten().ok_or_else(missing)?;
        let c_name = CString::new(name).map_err(|_| missing())?;
        let groups = unistd::getgrouplist(&c_name, gid).map_err(|_| missing())?;
        Ok(Self { uid, gid, groups: groups.into_iter().map(Gid::as_raw).collect() })
    }
}

/// Runs `work` with the account's rights to files. No other thread is affected.
pub(super) fn with_rights<T>(
    account: Option<&Account>,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let Some(account) = account else { return work() };
    let own_groups: Vec<_> = unistd::getgroups()?.into_iter().map(Gid::as_raw).collect();
    set_thread_groups(&account.groups)?;
    let own_gid = unistd::setfsgid(account.gid);
    let own_uid = unistd::setfsuid(account.uid);
    let result = work();
    unistd::setfsuid(own_uid);
    unistd::setfsgid(own_gid);
    set_thread_groups(&own_groups)?;
    result
}

/// By number, since libc's own call would interrupt every thread to set its groups too.
pub(super) fn set_thread_groups(groups: &[libc::gid_t]) -> Result<(), Errno> {
    // SAFETY: the kernel reads that many ids from a slice that is alive.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) })
        .map(drop)
}
