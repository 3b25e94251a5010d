//! A hub at 10.9.0.1 and three machines at 10.9.0.11 to 13, each a network namespace with no way out.

use crate::support::{Background, Rota, until};

pub(crate) struct Network<'a> {
    rota: &'a Rota,
    /// A namespace lasts as long as the process that holds it.
    holders: [Background; 4],
}

impl<'a> Network<'a> {
    pub(crate) fn new(rota: &'a Rota) -> Self {
        let holders = [(); 4].map(|()| rota.background("exec unshare --net sleep 9999"));
        for holder in &holders {
            let program = format!("/proc/{}/exe", holder.0.id());
            until(|| std::fs::read_link(&program).is_ok_and(|it| it.ends_with("sleep")));
        }
        let network = Self { rota, holders };
        network.ip(0, "link add hub type bridge; address add 10.9.0.1/24 dev hub; link set hub up; link set lo up");
        for machine in 1..4 {
            let pid = network.holders[machine].0.id();
            network.ip(0, &format!("link add port{machine} type veth peer name eth0 netns {pid}; link set port{machine} master hub up"));
            network.ip(
                machine,
                &format!(
                    "address add 10.9.0.1{machine}/24 dev eth0; link set eth0 up; link set lo up"
                ),
            );
        }
        network
    }

    /// What to put before a command to run it there. The hub is 0.
    pub(crate) fn enter(&self, machine: usize) -> String {
        format!("nsenter --net --target {}", self.holders[machine].0.id())
    }

    pub(crate) fn cut(&self, machine: usize) {
        self.ip(0, &format!("link set port{machine} nomaster"));
    }

    pub(crate) fn mend(&self, machine: usize) {
        self.ip(0, &format!("link set port{machine} master hub"));
    }

    fn ip(&self, machine: usize, steps: &str) {
        steps
            .split(';')
            .for_each(|step| drop(self.rota.ok(&format!("{} ip {step}", self.enter(machine)))));
    }
}
