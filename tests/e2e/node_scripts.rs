//! An admin's health check, prolog and epilog.

use crate::support::{AWAIT_GO, Rota, until};

/// Writes a script, which runs in the test's folder.
fn write_script(rota: &Rota, name: &str, body: &str) {
    rota.write(name, format!("#!/bin/sh\ncd \"$TEST_FOLDER\"\n{body}\n"));
    rota.ok(&format!("chmod +x {name}"));
}

fn reason(rota: &Rota, node: &str) -> String {
    let nodes = rota.rows("nodes");
    let node = nodes.iter().find(|row| row["name"] == node).unwrap();
    node["reason"].as_str().unwrap_or_default().to_owned()
}

#[test]
fn a_health_check_drains_a_node_and_resumes_it_but_never_undoes_an_admins_drain() {
    let rota = Rota::new();
    write_script(
        &rota,
        "check",
        "echo >>checks; [ ! -e ill ] || { printf '\\nno disk\\nmore\\n'; exit 1; }",
    );
    rota.ok("touch ill; rota up --detach --name n --health-check check --health-every 50ms");
    rota.until_node("n", "draining");
    assert_eq!(reason(&rota, "n"), "no disk");
    let job = rota.ok("rota submit -- test ! -e ill");

    rota.ok(&format!("kill -9 {}; rm ill", rota.pid("manager")));
    rota.until_ok("rota status");
    rota.ok(&format!("rota wait {job}"));
    assert_eq!(rota.json("nodes")[0]["healthy"], true);

    rota.ok("rota node drain n --reason repairs; touch ill");
    until(|| rota.json("nodes")[0]["healthy"] == false);
    rota.ok("rm ill");
    until(|| rota.json("nodes")[0]["healthy"] == true);
    assert_eq!(reason(&rota, "n"), "repairs");
}

#[test]
fn a_health_check_that_fails_everywhere_drains_only_half_of_the_nodes() {
    let rota = Rota::listening("", "node_timeout = '10s'");
    write_script(&rota, "check", "[ ! -e ill.$ROTA_NODE ]");
    let names = ["a", "b", "c"];
    let _agents = names.map(|name| rota.join(name, "--health-check check --health-every 50ms"));
    for name in ["a", "b"] {
        rota.write(&format!("ill.{name}"), "");
        rota.until_node(name, "draining");
    }
    rota.write("ill.c", "");
    rota.until_ok("rota nodes | grep 'max_auto_drained is reached'");
    rota.until_node("c", "up");

    rota.ok("rm ill.a");
    rota.until_node("c", "draining");
}

#[test]
fn a_script_that_hangs_is_killed_with_its_children_and_counts_as_failed() {
    let rota = Rota::new();
    write_script(&rota, "hang", "sleep 86399");
    rota.ok("rota up --detach --name n --health-check hang --script-timeout 200ms");
    rota.until_node("n", "draining");
    assert!(reason(&rota, "n").ends_with("hang took more than 200ms"));
    until(|| !rota.has_process("sleep 86399"));

    rota.fails("rota agent --prolog nothing", 2, "no such file");
    rota.fails("touch plain; rota agent --epilog plain", 2, "chmod +x");
}

#[test]
fn a_prolog_and_an_epilog_stand_round_each_task_through_a_kill_of_the_agent() {
    let rota = Rota::new();
    for script in ["prolog", "epilog"] {
        let line = format!("echo {script} $ROTA_JOB_ID.$ROTA_TASK_ID $SECRET >>log");
        write_script(&rota, script, &format!("[ $ROTA_USER = $(id -un) ] && {line}"));
    }
    rota.ok("rota up --detach --cpus 1 --prolog prolog --epilog epilog");
    rota.ok("SECRET=x rota run --array 1-2 -- sh -c 'echo task >>log'");
    assert_eq!(
        rota.ok("cat log; rm log"),
        "prolog 1.1\ntask\nepilog 1.1\nprolog 1.2\ntask\nepilog 1.2"
    );

    rota.ok(&format!("rota submit -- sh -c 'echo task >>log; {AWAIT_GO}'"));
    rota.until_lines("log", 2);
    let agent = rota.pid("agent");
    rota.ok(&format!("kill -STOP {agent}; touch go"));
    until(|| !rota.has_process("-e go"));
    rota.ok(&format!("kill -9 {agent}; rota wait 2"));
    assert_eq!(rota.read("log"), "prolog 2.0\ntask\nepilog 2.0\n");
}

#[test]
fn a_task_that_is_cancelled_during_its_prolog_never_starts() {
    let rota = Rota::new();
    write_script(&rota, "prolog", &format!("echo prolog >>log; {AWAIT_GO}"));
    write_script(&rota, "epilog", "echo epilog >>log");
    rota.ok("rota up --detach --prolog prolog --epilog epilog --script-timeout 5m");
    rota.ok("rota submit -- sh -c 'echo task >>log'");
    rota.until_lines("log", 1);
    // The agent answers for a log only after it has taken the stop, which was sent first.
    rota.ok("rota cancel 1; rota logs 1; touch go");
    until(|| rota.json("job 1")["state"] == "cancelled");
    assert_eq!(rota.read("log"), "prolog\nepilog\n");
}

#[test]
fn a_failed_prolog_or_epilog_drains_its_node_and_costs_the_task_nothing() {
    let rota = Rota::listening("", "nodes.max_auto_drained = 1");
    write_script(&rota, "fail", "echo cannot mount >&2; exit 3");
    let _before = rota.join("before", "--prolog fail");
    let _after = rota.join("after", "--epilog fail");

    assert_eq!(rota.ok("rota run --prefer before --exclude after -- printenv ROTA_NODE"), "local");
    assert_eq!(reason(&rota, "before"), "its prolog failed: cannot mount");
    assert_eq!(rota.ok("rota run --require node=after -- printenv ROTA_NODE"), "after");
    rota.until_node("after", "draining");
    assert_eq!(reason(&rota, "after"), "its epilog failed: cannot mount");
}
