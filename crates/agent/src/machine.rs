//! What this process may really use of its machine.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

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

/// The GPUs that a node offers.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub ids: Vec<String>,
    /// The model of the first.
    pub model: Option<Name>,
}

/// `count` replaces the number found. The ids are those of `CUDA_VISIBLE_DEVICES`, if it is set.
pub fn gpus(count: Option<u64>) -> Gpus {
    let query = ["--query-gpu=index,uuid,name", "--format=csv,noheader"];
    let answer = Command::new("nvidia-smi").args(query).output().ok();
    let listing = answer.filter(|answer| answer.status.success()).map(|answer| answer.stdout);
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    choose_gpus(&String::from_utf8_lossy(&listing.unwrap_or_default()), visible.as_deref(), count)
}

/// `listing` has a row of index, UUID and model for each device.
fn choose_gpus(listing: &str, visible: Option<&str>, count: Option<u64>) -> Gpus {
    let rows: Vec<Vec<_>> = listing.lines().map(|row| row.splitn(3, ", ").collect()).collect();
    let models: BTreeMap<_, _> = (rows.iter().filter(|row| row.len() == 3))
        .flat_map(|row| [(row[0], row[2]), (row[1], row[2])])
        .collect();
    let mut ids: Vec<String> = match visible {
        // CUDA stops at the first id that names no device, such as -1.
        Some(list) => (list.split(',').map(str::trim))
            .take_while(|id| !id.is_empty() && !id.starts_with('-') && *id != "NoDevFiles")
            .map(str::to_owned)
            .collect(),
        None => rows.iter().map(|row| row[0].to_owned()).collect(),
    };
    if let Some(count) = count.map(|count| count as usize) {
        let invented = (0..).map(|id: u32| id.to_string()).filter(|id| !ids.contains(id));
        let invented: Vec<_> = invented.take(count.saturating_sub(ids.len())).collect();
        ids.extend(invented);
        ids.truncate(count);
    }
    let model = ids.first().and_then(|id| models.get(id.as_str())).map(|&model| model.into());
    Gpus { ids, model }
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
    fn gpus_keep_the_ids_that_the_agent_was_given() {
        let listing = "0, GPU-a, Tesla T4\n1, GPU-b, A100\n2, GPU-c, A100\n";
        let ids = |visible, count| choose_gpus(listing, visible, count).ids.join(",");
        assert_eq!(ids(None, None), "0,1,2");
        assert_eq!(ids(Some("2,1"), None), "2,1");
        assert_eq!(ids(Some("-1"), None), "");
        assert_eq!(ids(Some("5,7,9"), Some(2)), "5,7");
        assert_eq!(choose_gpus(listing, Some("GPU-b"), None).model.unwrap(), "A100");
    }
}
