//! A hub at 10.9.0.1 and three machines at 10.9.0.11 to 13, each a network namespace with no way out.

use crate::support::{Background, Rota, until};

/// The number of the hub. The machines are 1 to 3.
pub(crate) const HUB: usize = 0;

/// The four namespaces, joined by a bridge on the hub.
pub(crate) struct Network<'a> {
    rota: &'a Rota,
    /// A namespace lasts as long as the process that holds it.
    holders: [Background; 4],
}

impl<'a> Network<'a> {
    pub(crate) fn new(rota: &'a Rota) -> Self {
        let holders = std::array::from_fn(|_| rota.background("exec unshare --net sleep 9999"));
        for holder in &holders {
            let program = format!("/proc/{}/exe", holder.0.id());
            until(|| std::fs::read_link(&program).is_ok_and(|path| path.ends_with("sleep")));
        }
        let network = Self { rota, holders };
        network.ip(HUB, "link add hub type bridge");
        network.ip(HUB, "address add 10.9.0.1/24 dev hub");
        network.ip(HUB, "link set hub up");
        network.ip(HUB, "link set lo up");
        for machine in 1..network.holders.len() {
            let pid = network.holders[machine].0.id();
            network
                .ip(HUB, &format!("link add port{machine} type veth peer name eth0 netns {pid}"));
            network.ip(HUB, &format!("link set port{machine} master hub up"));
            network.ip(machine, &format!("address add 10.9.0.1{machine}/24 dev eth0"));
            network.ip(machine, "link set eth0 up");
            network.ip(machine, "link set lo up");
        }
        network
    }

    /// What to put before a command to run it there.
    pub(crate) fn enter(&self, machine: usize) -> String {
        format!("nsenter --net --target {}", self.holders[machine].0.id())
    }

    pub(crate) fn cut(&self, machine: usize) {
        self.ip(HUB, &format!("link set port{machine} nomaster"));
    }

    pub(crate) fn mend(&self, machine: usize) {
        self.ip(HUB, &format!("link set port{machine} master hub"));
    }

    fn ip(&self, machine: usize, arguments: &str) {
        self.rota.ok(&format!("{} ip {arguments}", self.enter(machine)));
    }
}
