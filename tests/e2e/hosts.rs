//! Machines that share a home, and agents that are detached, restarted and renamed.
//!
//! A machine here is a set of namespaces: it has its own host name, machine id and pids, no network
//! card, and cannot reach a socket that another has bound.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::manual::blocks;
use crate::support::{AWAIT_GO, Background, Ran, Rota, free_address, is_alive, until};

/// A machine that lasts until this is dropped.
struct Machine<'a> {
    rota: &'a Rota,
    /// Its first process, as this test sees it.
    pid: String,
    _namespaces: Background,
}

impl<'a> Machine<'a> {
    fn boot(rota: &'a Rota, name: &str) -> Self {
        rota.write(&format!("{name}.id"), format!("id-of-{name}\n"));
        let namespaces = rota.background(&format!(
            "exec unshare --uts --mount --pid --fork --kill-child --mount-proc sh -ec '
             hostname {name}; mount -t tmpfs none /sys/class/net
             if [ -e /etc/machine-id ]; then mount --bind {name}.id /etc/machine-id; fi
             echo > {name}.up; exec sleep infinity'"
        ));
        rota.until_lines(&format!("{name}.up"), 1);
        let pid = rota.ok(&format!("cat /proc/{0}/task/{0}/children", namespaces.0.id()));
        Self { rota, pid, _namespaces: namespaces }
    }

    /// On NFS a socket's file is there for every machine, and leads to its listener on one alone.
    fn cut_off_from_socket(&self) {
        self.ok("mount --bind /dev/null home/manager.sock");
    }

    fn line(&self, script: &str) -> String {
        let script = shlex::try_quote(script).unwrap();
        format!(
            "nsenter --target {} --uts --mount --pid --wd bash -eo pipefail -c {script}",
            self.pid
        )
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        self.rota.ok(&self.line(script))
    }

    fn run(&self, script: &str) -> Ran {
        self.rota.run(&self.line(script))
    }

    #[track_caller]
    fn fails(&self, script: &str, code: i32, saying: &str) {
        self.rota.fails(&self.line(script), code, saying);
    }
}

/// Makes the home look to this machine as it would on NFS with these options.
fn on_nfs(options: &str, script: &str) -> String {
    format!(
        "echo \"nas:/home $PWD nfs4 {options} 0 0\" > mounts
         exec unshare --mount sh -c 'mount --bind mounts /proc/$$/mounts; exec {script}'"
    )
}

#[test]
#[ignore = "needs root"]
fn three_hosts_with_one_home_form_a_cluster_by_the_guide() {
    let rota = Rota::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| Machine::boot(&rota, name));
    let guide = blocks("guide-lab.md", "sh");
    // The port is the test's own. Root, unlike the guide's reader, has to say that its jobs may run.
    let tickets = a.ok(&guide[0].replace("0.0.0.0:7411", &free_address()));
    let ticket = tickets.lines().next().unwrap();
    let join = guide[1].replace("TICKET", &format!("{ticket} --allow-root"));
    for machine in [&b, &c] {
        machine.cut_off_from_socket();
    }
    std::thread::scope(|scope| {
        for machine in [&b, &c] {
            scope.spawn(|| machine.ok(&join));
        }
    });

    // Each reaches the one manager as the home's owner, and reads what the others have written.
    for (machine, next) in [(&a, "b"), (&b, "c"), (&c, "a")] {
        assert_eq!(machine.ok(&format!("rota run --require node={next} -- hostname")), next);
    }
    assert_eq!(a.ok("rota nodes | awk 'NR > 1 { print $1, $2 }'"), "a up\nb up\nc up");
    assert!(b.ok("rota nodes").contains(env!("CARGO_PKG_VERSION")));
    assert_eq!(b.ok("rota logs 1; rota logs 2; rota logs 3"), "b\nc\na");

    // The store stays on its machine.
    for command in ["up --detach", "manager", "backup copy.db", "store repair"] {
        b.fails(&format!("rota {command}"), 1, "is on a, and only that machine may open its store");
    }
    b.fails("rota agent --detach", 1, "an agent already runs");

    // Each stops and starts its own agent, and no other.
    let pids = || a.ok("rota status --json | grep pid") + &c.ok("rota status --json | grep pid");
    let before = pids();
    b.ok("rota down; rota down; rota agent --detach");
    assert_eq!(pids(), before);
    assert_eq!(c.ok("rota run --require node=b -- hostname"), "b");

    let d = Machine::boot(&rota, "d");
    d.cut_off_from_socket();
    d.fails("rota down", 1, "is on a; run `rota down` there");
    d.fails("rota agent --detach", 1, "rota agent --join");
    assert_eq!(pids(), before);
}

#[test]
#[ignore = "needs root"]
fn a_cluster_that_does_not_listen_moves_to_another_host_only_once_it_has_stopped() {
    let rota = Rota::new();
    let [a, b] = ["a", "b"].map(|name| Machine::boot(&rota, name));
    b.ok(&on_nfs("rw,hard", "rota run -- true"));
    a.cut_off_from_socket();
    a.fails(&on_nfs("rw,hard", "rota run -- true"), 3, "--listen");
    a.ok("umount home/manager.sock");
    b.ok("rota down");
    assert_eq!(a.ok(&on_nfs("rw,hard", "rota submit -- true")), "2");
    a.ok("rota down --kill");
    a.fails(&on_nfs("rw,soft", "rota up"), 1, "set ROTA_HOME to a folder on a local disk");
    let unit = a.ok(&on_nfs("rw,hard", "rota install-service --output - -- up"));
    assert!(unit.contains("ConditionHost=a\n"), "{unit}");
}

#[test]
#[ignore = "needs root"]
fn a_machine_that_is_renamed_keeps_its_node_and_its_logs() {
    let rota = Rota::new();
    let machine = Machine::boot(&rota, "first");
    machine.ok("rota run -- echo hello");
    // Once while the cluster runs, and once while it is down.
    machine.ok("hostname second; rota run -- true; rota down; rota up --detach; rota down");
    machine.ok("hostname third; rota run -- true");
    assert_eq!(machine.ok("rota nodes | awk 'NR > 1 { print $1, $2 }'"), "first up");
    assert_eq!(machine.ok("rota logs 1"), "hello");
}

#[test]
#[ignore = "needs root"]
fn the_holder_of_a_lock_in_another_pid_namespace_is_not_signalled() {
    let rota = Rota::listening("", "");
    rota.ok("ROTA_HOME=far rota agent --detach --name far --join $(rota invite --agent)");
    let container = Machine::boot(&rota, "container");
    // It has this machine's name and id, and so takes the agent for its own.
    let disguise = format!("hostname {}; umount /etc/machine-id || true", rota.ok("hostname"));
    let ran = container.run(&format!("{disguise}; ROTA_HOME=far setsid -w rota down"));
    assert_eq!(ran.code, 1, "{}", ran.stderr);
    assert!(ran.stderr.contains("runs on another machine, or in a container"), "{}", ran.stderr);
    assert!(rota.has_process("--name=far"));
}

#[test]
fn a_detached_agent_remembers_its_options_and_its_tasks_outlast_it() {
    let rota = Rota::listening("", "");
    let far = |line: &str| rota.run(&format!("ROTA_HOME=far rota {line}"));
    let node = || rota.json("nodes")[0].clone();
    let options = "--name far --cpus 7 --label disk=ssd --label 'os=a b' --allow-root";
    let started = far(&format!("agent --detach --join $(rota invite --agent) {options}"));
    assert!(started.stderr.contains("far has joined"), "{}", started.stderr);
    assert_eq!(node()["version"], env!("CARGO_PKG_VERSION"));
    rota.ok(&format!("rota submit --require disk=ssd -- sh -c '{AWAIT_GO}'"));
    until(|| rota.has_process("until [ -e go ]"));

    assert!(far("down").stderr.contains("its tasks go on"));
    assert!(far("agent -d").stderr.contains("as last time: --allow-root --name=far --cpus=7"));
    assert_eq!(node()["labels"], json!({ "disk": "ssd", "os": "a b" }));
    rota.write("go", "");
    rota.ok("rota wait 1");
    assert_eq!(rota.json("tasks 1")[0]["attempt"], 1);

    far("down");
    assert!(far("agent -d --cpus 5").stderr.contains("without --allow-root --label=disk=ssd"));
    until(|| node()["total"]["cpus"] == 5 && node()["labels"] == json!({}));
    far("down");
    assert_eq!(far("agent -d --reset").code, 0);
    until(|| node()["total"]["cpus"] == rota.json("nodes")[1]["total"]["cpus"]);
    assert_eq!(node()["name"], "far");
}

#[test]
fn an_agent_that_is_turned_away_says_why_and_is_not_left_running() {
    let rota = Rota::listening("", "");
    let ticket = rota.ok("rota invite --user ann");
    let line = format!("ROTA_HOME=far rota agent --detach --name far --join {ticket}");
    rota.fails(&line, 1, "is for `rota agent --join`");
    assert!(!rota.has_process("--name=far"));
    assert!(is_alive(&rota.pid("agent")));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_reads_the_unit() {
    let rota = Rota::new();
    rota.ok("ROTA_HOME='my 100% home' rota install-service --output rota-up.service -- up");
    let unit = rota.read("rota-up.service");
    for line in ["Wants=network-online.target", "TasksMax=infinity", "LimitMEMLOCK=infinity"] {
        assert!(unit.contains(line), "{unit}");
    }
    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify").arg(rota.path("rota-up.service")).stdin(Stdio::null());
    let output = verify.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    // systemd before 254 skips that key.
    let mut about_unit = complaints.lines().filter(|line| line.contains("rota-up.service"));
    assert!(about_unit.all(|line| line.contains("DelegateSubgroup")), "{complaints}");
    assert!(output.status.success(), "{complaints}");
}

#[test]
fn bash_completes_jobs_nodes_and_pools() {
    let rota = Rota::up("", "[pools.default]\n[pools.vision]\n[pools.voice]");
    rota.ok("rota run -- true; rota submit --hold -- true; rota completions bash > script");
    for (words, expected) in [
        ("logs ''", "2 1 last"),
        ("cancel 2 ''", "2 last"),
        ("submit --after 1,", "1,2 1,1 1,last"),
        ("submit --cpus 2 --pool v", "vision voice"),
        ("jobs --pool = vi", "vision"),
        ("run --exclude ''", "local"),
        ("node drain l", "local"),
        ("node dr", "drain"),
        ("logs --fol", "--follow"),
    ] {
        let line = format!(
            "source ./script; COMP_WORDS=(rota {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _rota rota \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[*]}}"
        );
        assert_eq!(rota.ok(&line), expected, "{words}");
    }
    // With no cluster there is nothing to suggest, and none is started.
    assert_eq!(rota.ok("ROTA_HOME=none rota complete -- logs ''; test ! -e none"), "");
}
