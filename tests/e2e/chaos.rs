//! A manager and three agents, each in a network namespace of its own, through kills and partitions.
//! `ROTA_CHAOS=10` makes it ten times as large: 20,000 tasks, 100 kills and ten partitions.

use std::time::Duration;

use crate::network::{HUB, Network};
use crate::support::{Background, Rota, scale, until};

/// The manager is daemon 0, on the hub. Each other daemon is the agent of that machine.
const DAEMONS: usize = 4;

#[test]
#[ignore = "needs root and iproute2"]
fn every_side_effect_happens_exactly_once() {
    let scale = scale("ROTA_CHAOS");
    let mut rng = fastrand::Rng::with_seed(scale as u64);
    let rota = Rota::new();
    let network = Network::new(&rota);
    rota.write("rota.toml", "node_timeout = '10s'");
    let mut daemons = vec![start(&rota, &network, HUB)];
    rota.until_ok("rota invite --agent --uses 3 > ticket");
    for machine in 1..DAEMONS {
        daemons.push(start(&rota, &network, machine));
    }
    until(|| rota.json("status")["nodes"]["ready"] == 3);

    let tasks = 2000 * scale;
    let kills = 10 * scale;
    rota.ok(&format!("rota submit --array 1-{tasks} -- sh -c 'echo $ROTA_TASK_ID >> effects'"));
    for kill in 0..kills {
        // Faults are spread over the work, whatever this machine's speed.
        until(|| rota.read("effects").lines().count() >= tasks * kill / (kills + 2));
        let cut_off = (kill % 10 == 5).then(|| rng.usize(1..DAEMONS));
        if let Some(machine) = cut_off {
            network.cut(machine);
        }
        let victim = rng.usize(..DAEMONS);
        daemons[victim].0.kill().unwrap();
        daemons[victim].0.wait().unwrap();
        daemons[victim] = start(&rota, &network, victim);
        if let Some(machine) = cut_off {
            rota.ok("rota hold 1");
            // The partition lasts for this long, which is less than `node_timeout`.
            std::thread::sleep(Duration::from_millis(rng.u64(500..6000)));
            network.mend(machine);
            rota.ok("rota release 1");
        }
    }
    rota.ok("rota wait 1 --timeout 5m");
    assert_eq!(rota.ok("sort -n effects"), rota.ok(&format!("seq {tasks}")));
}

fn start(rota: &Rota, network: &Network, machine: usize) -> Background {
    let there = network.enter(machine);
    let line = match machine {
        HUB => format!("exec {there} rota manager --config rota.toml --listen 10.9.0.1:7411"),
        _ => format!(
            "ROTA_HOME=node{machine} exec {there} rota agent --name node{machine} --cpus 4 \
             --allow-root --join $(cat ticket)"
        ),
    };
    rota.background(&format!("{line} 2>>log"))
}
