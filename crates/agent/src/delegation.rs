//! Finding the cgroup that has been delegated to Rota, and making it ready for the keeper.
//!
//! Rota changes no cgroup but one that `--cgroup` names, or that systemd has marked as delegated
//! to the unit that Rota runs as.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};

/// Where systemd mounts the cgroups, if they are all of version 2.
const MOUNT: &str = "/sys/fs/cgroup";
/// A cgroup that limits those below it can hold no process itself. Rota's own move in here.
const DAEMONS: &str = "daemon";
/// systemd sets one of these attributes on the cgroup of a unit with `Delegate=yes`.
const MARKS: [&CStr; 2] = [c"user.delegate", c"trusted.delegate"];
/// Rota needs the first, and uses those of the others that it has been given.
const CONTROLLERS: [&str; 4] = ["memory", "cpu", "cpuset", "pids"];
/// A daemon may fork while the processes are being moved.
const MOVING_ROUNDS: usize = 10;

/// The cgroup below which tasks are to run, if there is one. One that was `named` must be usable.
pub fn prepare(named: Option<&Path>) -> anyhow::Result<Option<PathBuf>> {
    if let Some(folder) = named {
        let ready =
            take(folder).with_context(|| format!("cannot use --cgroup {}", folder.display()));
        return ready.map(Some);
    }
    let Some(folder) = delegated_by_systemd() else { return Ok(None) };
    let ready = take(&folder).inspect_err(|error| {
        tracing::warn!(
            "tasks get no cgroups, since {} cannot be used: {error:#}",
            folder.display()
        );
    });
    Ok(ready.ok())
}

/// Lets the cgroups below this one use every controller that Rota can use and that it has.
pub(crate) fn pass_on_controllers(folder: &Path) -> std::io::Result<Vec<&'static str>> {
    let available = fs::read_to_string(folder.join("cgroup.controllers"))?;
    let mut enabled = Vec::new();
    for controller in CONTROLLERS {
        if available.split_whitespace().any(|name| name == controller) {
            fs::write(folder.join("cgroup.subtree_control"), format!("+{controller}"))?;
            enabled.push(controller);
        }
    }
    Ok(enabled)
}

/// The pids in a cgroup itself, and not in those below it.
pub(crate) fn members(folder: &Path) -> Vec<i32> {
    let text = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    // A process outside this pid namespace is listed as 0.
    text.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0).collect()
}

/// A unit that runs anything else, such as a shell or a CI job, was not delegated to Rota.
fn delegated_by_systemd() -> Option<PathBuf> {
    let own = own_cgroup(Path::new(MOUNT))?;
    let unit = if own.ends_with(DAEMONS) { own.parent()? } else { &own };
    let is_unit = unit.extension().is_some_and(|kind| kind == "service" || kind == "scope");
    let is_delegated = is_unit && is_cgroup(unit) && MARKS.iter().any(|mark| has_mark(unit, mark));
    let runs_only_rota = || members(&own).into_iter().all(is_rota_or_gone);
    (is_delegated && (own != unit || runs_only_rota())).then(|| unit.to_owned())
}

fn is_rota_or_gone(pid: i32) -> bool {
    let name = |process: &str| fs::read_to_string(format!("/proc/{process}/comm")).ok();
    let identity = |process: &str| fs::read_link(format!("/proc/{process}/exe")).ok();
    let pid = pid.to_string();
    name(&pid).is_none_or(|name| name == "rota\n") || identity(&pid) == identity("self")
}

fn take(folder: &Path) -> anyhow::Result<PathBuf> {
    let folder = fs::canonicalize(folder)?;
    ensure!(is_cgroup(&folder), "it is not a folder of cgroup v2; see `findmnt -t cgroup2`");
    ensure!(
        folder.join("cgroup.type").exists(),
        "it is the root of all cgroups; make a folder below it, and name that"
    );
    let controllers = fs::read_to_string(folder.join("cgroup.controllers"))?;
    ensure!(
        controllers.split_whitespace().any(|name| name == CONTROLLERS[0]),
        "it has no memory controller; write +memory to cgroup.subtree_control in the folder above"
    );
    ensure!(may_move_within(&folder), "this account may not write to it; have it delegated");
    check_reachable(&folder)?;
    move_members_aside(&folder).context("cannot move its processes into a cgroup below it")?;
    pass_on_controllers(&folder).context("cannot enable its controllers")?;
    Ok(folder)
}

/// To move a process, one must have the rights to the nearest cgroup above both places.
fn check_reachable(folder: &Path) -> anyhow::Result<()> {
    let mount = folder.ancestors().take_while(|above| is_cgroup(above)).last().unwrap_or(folder);
    let own = own_cgroup(mount).context("this process is in no cgroup of version 2")?;
    let common = folder.ancestors().find(|above| own.starts_with(above));
    if !common.is_some_and(may_move_within) {
        bail!(
            "this process is in {}, from where it may not move tasks; start it inside",
            own.display()
        );
    }
    Ok(())
}

fn move_members_aside(folder: &Path) -> std::io::Result<()> {
    for _ in 0..MOVING_ROUNDS {
        for pid in members(folder) {
            fs::create_dir_all(folder.join(DAEMONS))?;
            match fs::write(folder.join(DAEMONS).join("cgroup.procs"), pid.to_string()) {
                Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

fn own_cgroup(mount: &Path) -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
    Some(mount.join(path))
}

fn is_cgroup(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn may_move_within(folder: &Path) -> bool {
    access(&folder.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
}

fn has_mark(folder: &Path, mark: &CStr) -> bool {
    let Ok(path) = CString::new(folder.as_os_str().as_bytes()) else { return false };
    let mut value = 0_u8;
    // SAFETY: both strings end with a NUL, and the call writes at most the one byte that it is given.
    let size = unsafe { libc::getxattr(path.as_ptr(), mark.as_ptr(), (&raw mut value).cast(), 1) };
    size == 1 && value == b'1'
}
