//! A manager and three agents, each in a network namespace of its own, through kills and partitions.
//! `ROTA_CHAOS=10` makes it ten times as large: 20,000 tasks, 100 kills and ten partitions.

use std::time::Duration;

use crate::network::Network;
use crate::support::{Rota, until};

#[test]
#[ignore = "needs root and iproute2"]
fn every_side_effect_happens_exactly_once() {
    let scale = std::env::var("ROTA_CHAOS").map_or(1, |scale| scale.parse().unwrap());
    let (rota, mut rng) = (Rota::new(), fastrand::Rng::with_seed(scale as u64));
    let network = Network::new(&rota);
    let hub = network.enter(0);
    rota.write("rota.toml", "node_timeout = '10s'");
    let start = |daemon: usize| {
        match daemon {
        0 => rota.background(&format!("exec {hub} rota manager --config rota.toml --listen 10.9.0.1:7411 2>>log")),
        _ => rota.background(&format!(
            "ROTA_HOME=node{daemon} exec {} rota agent --name node{daemon} --cpus 4 --allow-root --join $(cat ticket) 2>>log",
            network.enter(daemon)
        )),
    }
    };
    let mut daemons = vec![start(0)];
    until(|| rota.run("rota invite --agent --uses 3 > ticket").code == 0);
    daemons.extend((1..4).map(start));
    until(|| rota.json("status")["nodes"]["ready"] == 3);

    let (tasks, kills) = (2000 * scale, 10 * scale);
    rota.ok(&format!("rota submit --array 1-{tasks} -- sh -c 'echo $ROTA_TASK_ID >> effects'"));
    for kill in 0..kills {
        // Faults are spread over the work, whatever this machine's speed.
        until(|| rota.read("effects").lines().count() >= tasks * kill / (kills + 2));
        let port = (kill % 10 == 5).then(|| rng.usize(1..4));
        port.inspect(|port| network.cut(*port));
        let victim = rng.usize(..4);
        daemons[victim].0.kill().unwrap();
        daemons[victim].0.wait().unwrap();
        daemons[victim] = start(victim);
        if let Some(port) = port {
            rota.ok("rota hold 1");
            std::thread::sleep(Duration::from_millis(rng.u64(500..6000)));
            network.mend(port);
            rota.ok("rota release 1");
        }
    }
    rota.ok("rota wait 1 --timeout 5m");
    assert_eq!(rota.ok("sort -n effects"), rota.ok(&format!("seq {tasks}")));
}
