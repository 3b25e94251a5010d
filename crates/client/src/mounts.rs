//! What kind of file system a folder is on. Internal to Rota, with no stable API.

use std::fs;
use std::path::Path;

/// The file systems that several machines mount at once, apart from those of FUSE.
const SHARED: [&str; 16] = [
    "nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "beegfs", "afs", "9p", "virtiofs",
    "panfs", "wekafs", "ocfs2", "gfs2", "pvfs2",
];
/// Those that answer a sync before the data is safe, or store a file only when it is closed.
const WITHOUT_SYNC: [&str; 4] = ["fuse.sshfs", "fuse.s3fs", "fuse.rclone", "fuse.gcsfuse"];

/// A mounted file system.
#[derive(Debug)]
pub struct Mount {
    kind: String,
    /// Separated by commas.
    options: String,
}

impl Mount {
    /// The one that holds `folder`, which must exist.
    pub fn of(folder: &Path) -> Option<Self> {
        let table = fs::read("/proc/self/mounts").ok()?;
        Self::find(&String::from_utf8_lossy(&table), &fs::canonicalize(folder).ok()?)
    }

    /// Whether other machines may have it too.
    pub fn is_shared(&self) -> bool {
        SHARED.contains(&self.kind.as_str()) || self.kind.starts_with("fuse.")
    }

    /// Why a write to it may be lost or come late, even from one machine alone.
    pub fn risk_to_writes(&self) -> Option<String> {
        let kind = &self.kind;
        let is_soft = self.options.split(',').any(|option| matches!(option, "soft" | "softerr"));
        if kind.starts_with("nfs") && is_soft {
            Some("NFS that is mounted `soft` gives up on writes, and `hard` does not".to_owned())
        } else if WITHOUT_SYNC.contains(&kind.as_str()) {
            Some(format!("{kind} does not make sure that a write is on a disk"))
        } else {
            None
        }
    }

    /// The deepest mount above `folder`, and of several at one place, the last.
    fn find(table: &str, folder: &Path) -> Option<Self> {
        let mut mounts = Vec::new();
        for line in table.lines() {
            let [_, place, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let place = place.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\");
            if folder.starts_with(&place) {
                let mount = Self { kind: kind.to_owned(), options: options.to_owned() };
                mounts.push((place.len(), mount));
            }
        }
        mounts.into_iter().max_by_key(|&(depth, _)| depth).map(|(_, mount)| mount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_on_the_deepest_and_latest_mount_above_it() {
        let table = "/dev/sda1 / ext4 rw 0 0\n\
                     auto.home /home autofs rw 0 0\n\
                     nas:/home /home nfs4 rw,vers=4.2,hard,softreval 0 0\n\
                     nas:/lab /home/my\\040lab nfs rw,vers=3,soft,nolock 0 0\n\
                     ann@far:/ /mnt fuse.sshfs rw 0 0\n";
        for (folder, is_shared, is_risky) in [
            ("/homework/rota", false, false),
            ("/home/ann/.local/state/rota", true, false),
            ("/home/my lab/rota", true, true),
            ("/mnt/rota", true, true),
        ] {
            let mount = Mount::find(table, Path::new(folder)).unwrap();
            assert_eq!(mount.is_shared(), is_shared, "{folder}");
            assert_eq!(mount.risk_to_writes().is_some(), is_risky, "{folder}");
        }
    }
}
