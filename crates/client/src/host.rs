//! Telling apart the machines that share a home. Internal to Rota, with no stable API.
//!
//! No one sign will do. A machine can be renamed, clones of one image have the same machine id, and
//! network cards are replaced. So a machine is known by several.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rota_model::Name;
use serde::{Deserialize, Serialize};

use crate::mounts::Mount;

/// A machine, as it writes itself down in a home.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: Name,
    /// Empty if it has none, like many containers.
    machine_id: String,
    /// The addresses of its physical network cards.
    cards: BTreeSet<String>,
    /// Changes each time that it starts.
    boot_id: String,
    /// Tells apart the containers of one kernel that each have a host name.
    namespace: String,
    /// The home is on one of its own disks.
    has_home_on_disk: bool,
}

impl Host {
    /// This machine.
    pub fn this(home: &Path) -> Self {
        let namespace = fs::read_link("/proc/self/ns/uts").unwrap_or_default();
        Self {
            name: first_line("/proc/sys/kernel/hostname").into(),
            machine_id: first_line(MACHINE_ID_FILE),
            cards: cards(),
            boot_id: first_line("/proc/sys/kernel/random/boot_id"),
            namespace: namespace.display().to_string(),
            has_home_on_disk: !Mount::of(home).is_some_and(|mount| mount.is_shared()),
        }
    }

    /// The same as `self.is(&Host::this(home))`, but quick enough for every command.
    pub fn is_this(&self) -> bool {
        self.name == first_line("/proc/sys/kernel/hostname")
            && self.machine_id == first_line(MACHINE_ID_FILE)
    }

    /// Whether the two are one machine, and nothing of it has changed that matters.
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.machine_id == other.machine_id
    }

    /// Whether a process that still runs on this host would now call itself `other`.
    pub fn runs_as(&self, other: &Self) -> bool {
        agree(&self.boot_id, &other.boot_id) && self.namespace == other.namespace
    }

    /// Whether this host may since have been renamed or installed afresh, and now be `other`.
    pub fn may_have_become(&self, other: &Self) -> bool {
        let has_same_id = self.machine_id == other.machine_id;
        let signs = [
            self.name == other.name,
            agree(&self.machine_id, &other.machine_id),
            !self.cards.is_disjoint(&other.cards),
        ];
        let is_same_kernel = agree(&self.boot_id, &other.boot_id);
        signs.iter().filter(|&&sign| sign).count() >= 2
            || (has_same_id && (is_same_kernel || self.may_have_passed_home_to(other)))
    }

    /// Whether the home is on a disk of each, as it is once it has been copied to another machine.
    pub fn may_have_passed_home_to(&self, other: &Self) -> bool {
        self.has_home_on_disk && other.has_home_on_disk
    }
}

const MACHINE_ID_FILE: &str = "/etc/machine-id";

/// Two signs that are both missing show nothing.
fn agree(one: &str, other: &str) -> bool {
    !one.is_empty() && one == other
}

/// Empty if there is no such file.
fn first_line(path: impl AsRef<Path>) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().next().unwrap_or_default().to_owned()
}

fn cards() -> BTreeSet<String> {
    let mut addresses = BTreeSet::new();
    for interface in fs::read_dir("/sys/class/net").into_iter().flatten().flatten() {
        // A card on USB is a laptop's dock, or a server's link to its own controller. The first
        // moves between machines, and the second has one address on all of a kind.
        let Ok(device) = fs::canonicalize(interface.path().join("device")) else { continue };
        let address = first_line(interface.path().join("address"));
        if !device.to_string_lossy().contains("/usb") && !address.is_empty() {
            addresses.insert(address);
        }
    }
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine with its home on NFS: its name, its machine id and its card.
    fn host(signs: &str) -> Host {
        let [name, machine_id, card] = signs.split(',').collect::<Vec<_>>()[..] else { panic!() };
        Host {
            name: name.into(),
            machine_id: machine_id.to_owned(),
            cards: card.split_whitespace().map(str::to_owned).collect(),
            ..Host::default()
        }
    }

    #[test]
    fn one_changed_sign_is_the_same_machine_and_two_are_another() {
        for (later, is_same, story) in [
            ("b,id1,card1", true, "renamed"),
            ("a,id2,card1", true, "installed afresh"),
            ("a,id1,card2", true, "a new card"),
            ("b,id1,card2", false, "a clone of the same image"),
            ("a,id2,card2", false, "another of the same name"),
        ] {
            assert_eq!(host("a,id1,card1").may_have_become(&host(later)), is_same, "{story}");
        }
        assert!(!host("a,,").may_have_become(&host("b,,")), "two containers with no signs");
    }

    #[test]
    fn this_machine_knows_itself() {
        assert!(Host::this(Path::new("/")).is_this());
        assert!(!host("no such name,id1,card1").is_this());
    }
}
