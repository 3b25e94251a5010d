//! Seeded kills, pauses and partitions of a router, its members' leaders and their etcd, under work.
//! `ROTA_CHAOS=10` makes it ten times as long, with another seed.
//!
//! The hub has etcd, east's two managers and the agents. Machine 1 has the router, and machine 2 has
//! west's one manager.

use std::time::Duration;

use crate::network::{HUB, Network};
use crate::support::{Background, Rota, scale, until};

const ETCD: &str = "--etcd http://127.0.0.1:2379";
/// Each daemon that is struck: its home, its machine and its command.
const DAEMONS: [(&str, usize, &str); 5] = [
    ("etcd", HUB, "etcd --data-dir etcd"),
    ("east", HUB, "rota manager --config member.toml --listen 10.9.0.1:7411 $ETCD"),
    ("east2", HUB, "rota manager --config member.toml --listen 10.9.0.1:7412 $ETCD"),
    ("west", 2, "rota manager --config member.toml --listen 10.9.0.12:7411"),
    ("router", 1, "rota router --config router.toml --listen 10.9.0.11:7411"),
];
/// Every fault is shorter than these, so no task may run twice.
const TIMEOUTS: &str = "node_timeout = '2m'\nmember_timeout = '2m'\n";
const TASKS_PER_FAULT: usize = 40;

#[test]
#[ignore = "needs root, iproute2 and etcd"]
fn every_task_runs_once_whatever_is_killed_paused_or_cut_off() {
    let faults = 15 * scale("ROTA_CHAOS");
    let mut rng = fastrand::Rng::with_seed(faults as u64);
    let rota = Rota::new();
    let network = Network::new(&rota);
    let (mut daemons, _agents) = start_all(&rota, &network);

    let submit = |arguments: &str| {
        let task = "sh -c 'echo $ROTA_JOB_ID $ROTA_TASK_ID >>effects; sleep 0.05'";
        let rota_there = format!("{} rota", network.enter(1));
        rota.until_ok(&format!("{rota_there} submit {arguments} -- {task} >>ids"));
    };
    for fault in 0..faults {
        submit(&format!("--key a{fault} --array 2-{TASKS_PER_FAULT}"));
        submit(&format!("--key b{fault}"));
        until(|| rota.read("effects").lines().count() >= fault * TASKS_PER_FAULT + 10);

        let victim = fault % DAEMONS.len();
        let (home, machine, _) = DAEMONS[victim];
        let pid = daemons[victim].0.id();
        // These are the lengths of faults. Nothing is waited for.
        let length = Duration::from_millis(rng.u64(200..4000));
        match (fault / DAEMONS.len() + victim) % 3 {
            0 => {
                daemons[victim].0.kill().unwrap();
                daemons[victim].0.wait().unwrap();
                daemons[victim] = start(&rota, &network, victim);
            }
            1 if machine != HUB => {
                network.cut(machine);
                std::thread::sleep(length);
                network.mend(machine);
            }
            _ => {
                rota.ok(&format!("kill -STOP {pid}"));
                std::thread::sleep(length);
                rota.ok(&format!("kill -CONT {pid}"));
            }
        }
        println!("fault {fault} struck {home}");
    }
    rota.ok(&format!("{} rota wait --timeout 5m $(cat ids)", network.enter(1)));
    let tasks = faults * TASKS_PER_FAULT;
    assert_eq!(rota.ok("sort -u effects | wc -l; wc -l <effects"), format!("{tasks}\n{tasks}"));
}

fn start(rota: &Rota, network: &Network, daemon: usize) -> Background {
    let (home, machine, command) = DAEMONS[daemon];
    let there = network.enter(machine);
    rota.background(&format!(
        "ETCD='{ETCD}'; ROTA_HOME={home} exec {there} {command} 2>>{home}.log"
    ))
}

/// Gives the daemons and the agents. The default home is then logged in to the router.
fn start_all(rota: &Rota, network: &Network) -> (Vec<Background>, [Background; 2]) {
    let hub = network.enter(HUB);
    rota.ok("chmod 777 .; touch effects; chmod 666 effects");
    rota.write("member.toml", format!("{TIMEOUTS}admins = ['daemon']"));
    let mut daemons = vec![start(rota, network, 0)];
    rota.until_ok(&format!("{hub} etcdctl endpoint health"));
    for (daemon, (home, ..)) in DAEMONS.iter().enumerate().take(4).skip(1) {
        daemons.push(start(rota, network, daemon));
        rota.until_ok(&format!("test -S {home}/manager.sock && ROTA_HOME={home} rota status"));
    }
    rota.until_ok("ROTA_HOME=east rota status --json | grep 7412");

    let mut config = TIMEOUTS.to_owned();
    let agents = ["east", "west"].map(|member| {
        let invite = |options| rota.ok(&format!("ROTA_HOME={member} rota invite {options}"));
        config += &format!("members.{member}.ticket = '{}'\n", invite("--router-for daemon"));
        let options = format!("--name {member}1 --cpus 3 --join {}", invite("--agent"));
        rota.background(&format!(
            "ROTA_HOME={member}1 exec {hub} rota agent {options} 2>>agents.log"
        ))
    });
    rota.write("router.toml", config);
    daemons.push(start(rota, network, 4));
    rota.until_ok(
        "test -S router/manager.sock && ROTA_HOME=router rota nodes | grep -c /.*up | grep 2",
    );
    let ticket = rota.ok("ROTA_HOME=router rota invite --user daemon");
    rota.ok(&format!("{} rota login {ticket}", network.enter(1)));
    (daemons, agents)
}
