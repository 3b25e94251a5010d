//! Several managers on etcd.

use std::time::Instant;

use crate::network::Network;
use crate::support::{AWAIT_GO, Background, Rota, free_address, until};

/// One member on loopback.
pub(crate) fn start_etcd(rota: &Rota, client: &str, peer: &str) -> Background {
    let etcd = rota.background(&format!(
        "exec etcd --listen-client-urls http://{client} --advertise-client-urls http://{client} \
         --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
         --initial-cluster default=http://{peer} 2>>etcd.log"
    ));
    until(|| rota.run(&format!("etcdctl --endpoints {client} endpoint health")).code == 0);
    etcd
}

#[test]
#[ignore = "needs etcd and curl"]
fn a_cluster_moves_to_etcd_outlives_its_leader_and_moves_back() {
    let rota = Rota::new();
    let [client, peer, first, second, first_web, second_web] = [(); 6].map(|()| free_address());
    let (mut etcd, flag) = (start_etcd(&rota, &client, &peer), format!("--etcd http://{client}"));
    let start = |home: &str, options: &str| {
        let manager =
            rota.background(&format!("ROTA_HOME={home} exec rota manager {options} 2>>{home}.log"));
        until(|| rota.run(&format!("ROTA_HOME={home} rota status")).code == 0);
        manager
    };
    let alone = start("home", &format!("--listen {first}"));
    let _agent = rota.join("node", "--cpus 2");
    let token = rota.ok("rota token");
    rota.ok(&format!("rota submit -- sh -c 'echo once >> effects; {AWAIT_GO}; echo done'"));
    rota.until_running("1", 1);
    rota.fails(&format!("rota store migrate --to etcd {flag}"), 1, "in use");
    drop(alone);
    rota.ok(&format!("rota store migrate --to etcd {flag}"));
    rota.fails("rota manager", 1, "has moved");

    let leader = start("home", &format!("--listen {first} --http {first_web} {flag}"));
    let standby = start("other", &format!("--listen {second} --http {second_web} {flag}"));
    let fetch = format!("curl -fsS -H 'Authorization: Bearer {token}' {second_web}/api/v1/jobs/1");
    assert!(rota.ok(&fetch).contains("\"id\":1"));
    assert_eq!(rota.ok("ROTA_HOME=other rota run -- echo passed on"), "passed on");
    until(|| rota.read("node/agent/membership.json").contains(&second));
    assert_eq!(rota.json("status")["standby"]["pid"], serde_json::Value::Null);
    assert!(
        rota.ok("ROTA_HOME=other rota status")
            .contains(&format!("pid {}, in this home", standby.0.id()))
    );
    rota.ok("ROTA_HOME=other rota down");
    assert_eq!(rota.json("status")["manager"]["pid"], leader.0.id());
    rota.fails("ROTA_HOME=other rota manager", 2, "is in etcd");
    rota.fails("ROTA_HOME=node rota submit -- true", 1, "rota login");
    let standby = start("other", &format!("--listen {second} --http {second_web} {flag}"));
    rota.ok("ROTA_HOME=laptop rota login $(rota invite --user daemon --admin)");
    let mut waiting = rota.background("ROTA_HOME=laptop exec rota wait 1");

    rota.ok(&format!("kill -STOP {}", leader.0.id()));
    until(|| {
        rota.run(&format!("{fetch} --max-time 1")).code == 0
            && rota.run("ROTA_HOME=other rota status").code == 0
    });
    rota.write("go", "");
    assert_eq!(waiting.code(), 0);
    rota.ok(&format!("kill -CONT {}", leader.0.id()));
    until(|| {
        rota.run("rota status --json").stdout.contains(&format!("\"pid\": {}", standby.0.id()))
    });
    assert_eq!(
        (rota.ok("rota logs 1").as_str(), rota.read("effects").as_str()),
        ("done", "once\n")
    );

    rota.ok(&format!("rm go; rota submit -- sh -c 'echo again >> effects; {AWAIT_GO}'"));
    rota.until_lines("effects", 2);
    drop(etcd);
    until(|| rota.run("ROTA_HOME=laptop rota status").code == 3);
    rota.fails("ROTA_HOME=laptop rota cancel 3", 3, "has no quorum");
    etcd = start_etcd(&rota, &client, &peer);
    rota.write("go", "");
    until(|| rota.run("rota wait 3").code == 0);

    drop((leader, standby));
    rota.ok(&format!("rota store migrate --to sqlite {flag}"));
    drop(etcd);
    let _alone = start("home", &format!("--listen {first}"));
    assert_eq!(rota.json("status")["jobs"]["succeeded"], 3);
    assert_eq!(rota.read("effects"), "once\nagain\n");
}

/// `ROTA_CHAOS=10` makes it 10,000 tasks and 20 faults, and `--nocapture` shows each outage's length.
#[test]
#[ignore = "needs root, iproute2 and etcd"]
fn every_task_runs_once_while_leaders_are_killed_paused_and_cut_off() {
    let scale = std::env::var("ROTA_CHAOS").map_or(1, |scale| scale.parse().unwrap());
    let (rota, tasks, faults) = (Rota::new(), 1000 * scale, (2 * scale).max(3));
    let network = Network::new(&rota);
    let hub = network.enter(0);
    write_certificates(&rota);
    let peers = [1, 2, 3].map(|member| format!("m{member}=http://127.0.0.1:238{member}")).join(",");
    let mut members = Vec::from([1, 2, 3].map(|member| {
        let (client, peer) = (format!("https://10.9.0.1:237{member}"), format!("http://127.0.0.1:238{member}"));
        rota.background(&format!(
            "exec {hub} etcd --name m{member} --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {peers} \
             --cert-file cert.pem --key-file key.pem --trusted-ca-file ca.pem --client-cert-auth 2>>etcd.log"
        ))
    }));
    let urls = [1, 2, 3].map(|member| format!("https://10.9.0.1:237{member}")).join(",");
    let start = |machine: usize| {
        rota.background(&format!(
            "ROTA_HOME=manager{machine} exec {} rota manager --listen 10.9.0.1{machine}:7411 --etcd {urls} \
             --etcd-ca ca.pem --etcd-cert cert.pem --etcd-key key.pem 2>>manager{machine}.log",
            network.enter(machine)
        ))
    };
    let mut managers = [1, 2, 3].map(start);
    let status = |machine: usize| {
        let ran = rota.run(&format!("ROTA_HOME=manager{machine} timeout 1 rota status --json"));
        serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap_or_default()
    };
    until(|| status(1)["manager"]["addresses"][2].is_string());
    rota.ok("ROTA_HOME=manager1 rota invite --agent --uses 2 > ticket");
    let _agents = [1, 2].map(|node| {
        rota.background(&format!(
            "ROTA_HOME=node{node} exec {hub} rota agent --name node{node} --cpus 3 --allow-root --join $(cat ticket) 2>>node{node}.log"
        ))
    });
    until(|| status(1)["nodes"]["ready"] == 2);

    let done = || rota.read("effects").lines().count();
    rota.ok(&format!("ROTA_HOME=manager1 rota submit --array 1-{tasks} -- sh -c 'echo $ROTA_TASK_ID >> effects; sleep 0.05'"));
    for fault in 0..faults {
        until(|| {
            done() >= tasks * fault / (faults + 1)
                && [1, 2, 3].iter().all(|&it| status(it).is_object())
        });
        if fault == faults / 2 {
            members.remove(0);
        }
        let mut before = serde_json::Value::Null;
        until(|| {
            before = status(1)["manager"].clone();
            before.is_object()
        });
        let leader = managers.iter().position(|it| before["pid"] == it.0.id()).unwrap();
        let (kind, began) = (["killed", "paused", "cut off"][fault % 3], Instant::now());
        match kind {
            "killed" => managers[leader].0.kill().unwrap(),
            "paused" => drop(rota.ok(&format!("kill -STOP {}", before["pid"]))),
            _ => network.cut(leader + 1),
        }
        let other = (leader + 1) % 3 + 1;
        until(|| status(other)["manager"]["epoch"].as_u64() > before["epoch"].as_u64());
        let stalled_at = done();
        until(|| done() > stalled_at || done() == tasks);
        println!(
            "the leader was {kind} at {stalled_at} tasks, and work resumed after {:.1?}",
            began.elapsed()
        );
        match kind {
            "killed" => managers[leader] = start(leader + 1),
            "paused" => drop(rota.ok(&format!("kill -CONT {}", before["pid"]))),
            _ => network.mend(leader + 1),
        }
    }
    until(|| status(1).is_object());
    rota.ok("ROTA_HOME=manager1 rota wait 1 --timeout 5m");
    assert_eq!(rota.ok("sort -n effects"), rota.ok(&format!("seq {tasks}")));
}

fn write_certificates(rota: &Rota) {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let issuer =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf =
        rcgen::CertificateParams::new(["10.9.0.1".to_owned()]).unwrap().signed_by(&key, &issuer);
    rota.write("ca.pem", issuer.pem());
    rota.write("cert.pem", leaf.unwrap().pem());
    rota.write("key.pem", key.serialize_pem());
}
