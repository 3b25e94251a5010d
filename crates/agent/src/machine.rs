//! What this process may really use of its machine.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use procfs::{Current, Meminfo};
use rota_model::Name;

const BYTES_PER_MIB: u64 = 1 << 20;
/// The bit of a folder's mode that lets anyone pass through it.
const OTHERS_MAY_ENTER: u32 = 0o001;

/// The number of CPUs, which follows the CPU affinity and any cgroup quota.
pub fn cpus() -> u64 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u64)
}

/// The machine's memory, or the tightest limit of the cgroups that hold this process.
pub fn memory_mib() -> u64 {
    let installed = Meminfo::current().map_or(0, |memory| memory.mem_total);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
    limit.map_or(installed, |limit| limit.min(installed)) / BYTES_PER_MIB
}

/// `membership` is the text of `/proc/self/cgroup`, of either version.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (root, group, file) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), group, "memory.max"),
            [_, "memory", group] => (mount.join("memory"), group, "memory.limit_in_bytes"),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(root.join(ancestor).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>().ok());
        }
    }
    limits.into_iter().min()
}

/// A folder for files that other accounts must reach: this process's `TMPDIR`, or `/tmp` if that is
/// gone or private, as a login session's may be.
pub(crate) fn public_temp_folder() -> PathBuf {
    let may_enter = |folder: &Path| {
        fs::metadata(folder).is_ok_and(|found| found.permissions().mode() & OTHERS_MAY_ENTER != 0)
    };
    let folder = fs::canonicalize(std::env::temp_dir()).ok();
    folder.filter(|folder| folder.ancestors().all(may_enter)).unwrap_or_else(|| "/tmp".into())
}

pub fn host_name() -> Name {
    nix::unistd::gethostname()
        .map_or("localhost".into(), |name| name.to_string_lossy().as_ref().into())
}

/// The machine's IPv4 addresses, other than loopback.
pub fn own_addresses() -> Vec<std::net::IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses =
        interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    addresses
        .filter(|address| !address.is_loopback() && !address.is_link_local())
        .map(Into::into)
        .collect()
}

/// The name of an account, or its number if it has none.
pub fn account_name(uid: u32) -> Name {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name).into()
}

/// The machine's load average over the last minute.
pub(crate) fn load_average() -> Option<f64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()
}

pub(crate) fn available_memory_mib() -> Option<u64> {
    Some(Meminfo::current().ok()?.mem_available? / BYTES_PER_MIB)
}

/// Reads a list such as `0-3,8`, as the kernel writes them.
pub(crate) fn parse_cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// Whether this is a folder of this account's own, and not a link to one. In a shared temporary
/// folder, someone else may have taken a name that was once the keeper's.
pub(crate) fn is_own_folder(path: &Path) -> bool {
    let own = nix::unistd::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_bounds_its_memory() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("a/b")).unwrap();
        fs::write(mount.path().join("a/memory.max"), "4096\n").unwrap();
        fs::write(mount.path().join("a/b/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_limit(mount.path(), "3:cpu:/x\n0::/a/b\n"), Some(4096));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }

    #[test]
    fn a_list_of_cpus_has_ranges_and_may_be_empty() {
        assert_eq!(parse_cpu_list("0-2,8\n"), [0, 1, 2, 8]);
        assert!(parse_cpu_list("\n").is_empty());
    }
}
