//! Several managers on etcd.

use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use crate::network::{HUB, Network};
use crate::support::{AWAIT_GO, Background, Rota, free_address, scale, until};

/// Starts an etcd of one member on loopback, and waits until it is healthy.
pub(crate) fn start_etcd(rota: &Rota, client: &str, peer: &str) -> Background {
    let etcd = rota.background(&format!(
        "exec etcd --listen-client-urls http://{client} --advertise-client-urls http://{client} \
         --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
         --initial-cluster default=http://{peer} 2>>etcd.log"
    ));
    rota.until_ok(&format!("etcdctl --endpoints {client} endpoint health"));
    etcd
}

#[test]
#[ignore = "needs etcd and curl"]
fn a_cluster_moves_to_etcd_outlives_its_leader_and_moves_back() {
    let rota = Rota::new();
    let [client, peer, first, second, first_web, second_web] =
        std::array::from_fn(|_| free_address());
    let mut etcd = start_etcd(&rota, &client, &peer);
    let flag = format!("--etcd http://{client}");
    let start = |home: &str, options: &str| {
        let manager =
            rota.background(&format!("ROTA_HOME={home} exec rota manager {options} 2>>{home}.log"));
        rota.until_ok(&format!("ROTA_HOME={home} rota status"));
        manager
    };

    // A lone manager on SQLite starts a job, and its cluster is then moved.
    let alone = start("home", &format!("--listen {first}"));
    let _agent = rota.join("node", "--cpus 2");
    let token = rota.ok("rota token");
    rota.ok(&format!("rota submit -- sh -c 'echo once >> effects; {AWAIT_GO}; echo done'"));
    rota.until_running("1", 1);
    rota.fails(&format!("rota store migrate --to etcd {flag}"), 1, "in use");
    drop(alone);
    rota.ok(&format!("rota store migrate --to etcd {flag}"));
    rota.fails("rota manager", 1, "has moved");

    // A standby passes everything on, and can be stopped by itself.
    let leader = start("home", &format!("--listen {first} --http {first_web} {flag}"));
    let standby = start("other", &format!("--listen {second} --http {second_web} {flag}"));
    let fetch = format!("curl -fsS -H 'Authorization: Bearer {token}' {second_web}/api/v1/jobs/1");
    assert!(rota.ok(&fetch).contains("\"id\":1"));
    assert_eq!(rota.ok("ROTA_HOME=other rota run -- echo passed on"), "passed on");
    until(|| rota.read("node/agent/membership.json").contains(&second));
    assert_eq!(rota.json("status")["standby"]["pid"], Value::Null);
    let status = rota.ok("ROTA_HOME=other rota status");
    assert!(status.contains(&format!("pid {}, in this home", standby.0.id())));
    rota.ok("ROTA_HOME=other rota down");
    assert_eq!(rota.json("status")["manager"]["pid"], leader.0.id());
    rota.fails("ROTA_HOME=other rota manager", 2, "is in etcd");
    rota.fails("ROTA_HOME=node rota submit -- true", 1, "rota login");
    let standby = start("other", &format!("--listen {second} --http {second_web} {flag}"));
    rota.ok("ROTA_HOME=laptop rota login $(rota invite --user daemon --admin)");
    let mut waiting = rota.background("ROTA_HOME=laptop exec rota wait 1");

    // The standby takes over from a leader that is paused, which then stands by.
    rota.ok(&format!("kill -STOP {}", leader.0.id()));
    rota.until_ok(&format!("{fetch} --max-time 1 && ROTA_HOME=other rota status"));
    rota.write("go", "");
    assert_eq!(waiting.code(), 0);
    rota.ok(&format!("kill -CONT {}", leader.0.id()));
    until(|| {
        rota.run("rota status --json").stdout.contains(&format!("\"pid\": {}", standby.0.id()))
    });
    assert_eq!(rota.ok("rota logs 1"), "done");
    assert_eq!(rota.read("effects"), "once\n");

    // While etcd is away nothing can change, and tasks go on.
    rota.ok(&format!("rm go; rota submit -- sh -c 'echo again >> effects; {AWAIT_GO}'"));
    rota.until_lines("effects", 2);
    drop(etcd);
    until(|| rota.run("ROTA_HOME=laptop rota status").code == 3);
    rota.fails("ROTA_HOME=laptop rota cancel 3", 3, "has no quorum");
    etcd = start_etcd(&rota, &client, &peer);
    rota.write("go", "");
    rota.until_ok("rota wait 3");

    // The cluster moves back.
    drop(leader);
    drop(standby);
    rota.ok(&format!("rota store migrate --to sqlite {flag}"));
    drop(etcd);
    let _alone = start("home", &format!("--listen {first}"));
    assert_eq!(rota.json("status")["jobs"]["succeeded"], 3);
    assert_eq!(rota.read("effects"), "once\nagain\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_failover_never_brings_back_an_older_configuration() {
    let rota = Rota::new();
    let client = free_address();
    let _etcd = start_etcd(&rota, &client, &free_address());
    let [leader, _standby] = ["home", "other"].map(|home| {
        rota.write(&format!("{home}.toml"), "admins = ['daemon']");
        let options =
            format!("--config {home}.toml --listen {} --etcd http://{client}", free_address());
        let manager =
            rota.background(&format!("ROTA_HOME={home} exec rota manager {options} 2>>{home}.log"));
        rota.until_ok(&format!("test -S {home}/manager.sock && ROTA_HOME={home} rota status"));
        manager
    });
    rota.until_ok("rota status --json | grep -c '\"127.0.0.1:' | grep 2");
    rota.ok("ROTA_HOME=laptop rota login $(rota invite --user daemon); ROTA_HOME=laptop rota safe-mode off");
    // The standby's file is not changed.
    rota.ok("echo 'admins = []' >home.toml; rota config reload");
    drop(leader);
    rota.until_ok("ROTA_HOME=laptop rota status");
    rota.fails("ROTA_HOME=laptop rota safe-mode off", 1, "admin");
}

#[test]
#[ignore = "needs etcd"]
fn a_submission_whose_fate_is_unknown_says_so() {
    let rota = Rota::new();
    let client = free_address();
    let etcd = start_etcd(&rota, &client, &free_address());
    let options = format!("--listen {} --etcd http://{client}", free_address());
    let _manager = rota.background(&format!("exec rota manager {options} 2>>manager.log"));
    rota.until_ok("test -S home/manager.sock && rota status");
    // The write waits in etcd's socket, and may be stored once etcd goes on.
    rota.ok(&format!("kill -STOP {}", etcd.0.id()));
    rota.fails("rota submit --wait-for-node --key once -- true", 3, "may have been");
    rota.ok(&format!("kill -CONT {}", etcd.0.id()));
    rota.until_ok("rota submit --wait-for-node --key once -- true");
    assert_eq!(rota.rows("jobs").len(), 1);
}

/// Each machine has a manager. The hub has etcd's members, with the same numbers, and the agents.
const MACHINES: [usize; 3] = [1, 2, 3];
const FAULTS: [Fault; 3] = [Fault::Kill, Fault::Pause, Fault::Partition];

/// What is done to the leader.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Partition,
}

/// `ROTA_CHAOS=10` makes it 10,000 tasks and 20 faults, and `--nocapture` shows each outage's length.
#[test]
#[ignore = "needs root, iproute2 and etcd"]
fn every_task_runs_once_while_leaders_are_killed_paused_and_cut_off() {
    let tasks = 1000 * scale("ROTA_CHAOS");
    let faults = (2 * scale("ROTA_CHAOS")).max(FAULTS.len());
    let rota = Rota::new();
    let network = Network::new(&rota);
    write_certificates(&rota);
    let mut etcd_members = Vec::from(MACHINES.map(|member| start_member(&rota, &network, member)));
    let mut managers = MACHINES.map(|machine| start_manager(&rota, &network, machine));
    until(|| status_at(&rota, 1)["manager"]["addresses"][2].is_string());
    rota.ok("ROTA_HOME=manager1 rota invite --agent --uses 2 > ticket");
    let _agents = [1, 2].map(|node| start_agent(&rota, &network, node));
    until(|| status_at(&rota, 1)["nodes"]["ready"] == 2);

    let done = || rota.read("effects").lines().count();
    let task = "sh -c 'echo $ROTA_TASK_ID >> effects; sleep 0.05'";
    rota.ok(&format!("ROTA_HOME=manager1 rota submit --array 1-{tasks} -- {task}"));
    for (round, fault) in FAULTS.into_iter().cycle().take(faults).enumerate() {
        // Faults are spread over the work, whatever this machine's speed.
        until(|| done() >= tasks * round / (faults + 1));
        until(|| MACHINES.iter().all(|&machine| status_at(&rota, machine).is_object()));
        if round == faults / 2 {
            drop(etcd_members.remove(0));
        }
        let old_leader = await_leader(&rota);
        let pid = &old_leader["pid"];
        let index = managers.iter().position(|manager| *pid == manager.0.id()).unwrap();
        let machine = MACHINES[index];
        let other_machine = MACHINES[(index + 1) % MACHINES.len()];

        let began = Instant::now();
        match fault {
            Fault::Kill => managers[index].0.kill().unwrap(),
            Fault::Pause => signal(&rota, "STOP", pid),
            Fault::Partition => network.cut(machine),
        }
        let old_epoch = old_leader["epoch"].as_u64();
        until(|| status_at(&rota, other_machine)["manager"]["epoch"].as_u64() > old_epoch);
        let stalled_at = done();
        until(|| done() > stalled_at || done() == tasks);
        println!("{fault:?} at {stalled_at} tasks: work resumed after {:.1?}", began.elapsed());
        match fault {
            Fault::Kill => managers[index] = start_manager(&rota, &network, machine),
            Fault::Pause => signal(&rota, "CONT", pid),
            Fault::Partition => network.mend(machine),
        }
    }
    await_leader(&rota);
    rota.ok("ROTA_HOME=manager1 rota wait 1 --timeout 5m");
    assert_eq!(rota.ok("sort -n effects"), rota.ok(&format!("seq {tasks}")));
}

fn signal(rota: &Rota, name: &str, pid: &Value) {
    rota.ok(&format!("kill -{name} {pid}"));
}

fn client_url(member: usize) -> String {
    format!("https://10.9.0.1:237{member}")
}

fn peer_url(member: usize) -> String {
    format!("http://127.0.0.1:238{member}")
}

fn start_member(rota: &Rota, network: &Network, member: usize) -> Background {
    let hub = network.enter(HUB);
    let client = client_url(member);
    let peer = peer_url(member);
    let peers = MACHINES.map(|member| format!("m{member}={}", peer_url(member))).join(",");
    rota.background(&format!(
        "exec {hub} etcd --name m{member} --initial-cluster {peers} \
         --listen-client-urls {client} --advertise-client-urls {client} \
         --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
         --cert-file cert.pem --key-file key.pem --trusted-ca-file ca.pem --client-cert-auth \
         2>>etcd.log"
    ))
}

fn start_manager(rota: &Rota, network: &Network, machine: usize) -> Background {
    let there = network.enter(machine);
    let urls = MACHINES.map(client_url).join(",");
    rota.background(&format!(
        "ROTA_HOME=manager{machine} exec {there} rota manager --listen 10.9.0.1{machine}:7411 \
         --etcd {urls} --etcd-ca ca.pem --etcd-cert cert.pem --etcd-key key.pem \
         2>>manager{machine}.log"
    ))
}

fn start_agent(rota: &Rota, network: &Network, node: usize) -> Background {
    let hub = network.enter(HUB);
    rota.background(&format!(
        "ROTA_HOME=node{node} exec {hub} rota agent --name node{node} --cpus 3 --allow-root \
         --join $(cat ticket) 2>>node{node}.log"
    ))
}

/// The cluster's status, asked of one machine's manager. Null if none comes within a second.
fn status_at(rota: &Rota, machine: usize) -> Value {
    let ran = rota.run(&format!("ROTA_HOME=manager{machine} timeout 1 rota status --json"));
    serde_json::from_str(&ran.stdout).unwrap_or_default()
}

/// Waits until some manager leads, and returns what it says of itself.
fn await_leader(rota: &Rota) -> Value {
    let mut leader = Value::Null;
    until(|| {
        leader = status_at(rota, 1)["manager"].clone();
        leader.is_object()
    });
    leader
}

/// An authority, and one certificate that serves etcd's members and their clients alike.
fn write_certificates(rota: &Rota) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["10.9.0.1".to_owned()]).unwrap();
    rota.write("ca.pem", issuer.pem());
    rota.write("cert.pem", leaf.signed_by(&key, &issuer).unwrap().pem());
    rota.write("key.pem", key.serialize_pem());
}
