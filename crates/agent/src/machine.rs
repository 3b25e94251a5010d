//! What this process may really use of its machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rota_model::Name;

/// Follows the CPU affinity and any cgroup quota.
pub fn cpus() -> u64 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u64)
}

/// The machine's memory, or the tightest limit of the cgroups that hold this process.
pub fn memory_mib() -> u64 {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let installed = crate::procfs::kib_field(&meminfo, "MemTotal:").unwrap_or(0) << 10;
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).unwrap_or(u64::MAX).min(installed) >> 20
}

fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let groups =
        membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => Some((mount.to_owned(), group, "memory.max")),
            [_, "memory", group] => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = groups.flat_map(|(root, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |it| root.join(it).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

pub fn host_name() -> Name {
    nix::unistd::gethostname()
        .map_or("localhost".into(), |name| name.to_string_lossy().as_ref().into())
}

/// Its IPv4 addresses, other than loopback.
pub fn own_addresses() -> Vec<std::net::IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses =
        interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    addresses
        .filter(|address| !address.is_loopback() && !address.is_link_local())
        .map(Into::into)
        .collect()
}

/// The number itself, for an account with no name.
pub fn account_name(uid: u32) -> Name {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name).into()
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub ids: Vec<String>,
    pub model: Option<Name>,
}

/// `count` replaces the number found. The ids are those of `CUDA_VISIBLE_DEVICES`, if it is set.
pub fn gpus(count: Option<u64>) -> Gpus {
    let query = ["--query-gpu=index,uuid,name", "--format=csv,noheader"];
    let listing =
        Command::new("nvidia-smi").args(query).output().ok().filter(|it| it.status.success());
    let listing = listing.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    choose_gpus(
        &listing.unwrap_or_default(),
        std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(),
        count,
    )
}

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
    Gpus { model: ids.first().and_then(|id| models.get(id.as_str())).map(|&it| it.into()), ids }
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
