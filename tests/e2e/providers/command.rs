//! The provider that runs any command.

use super::support::{kill_manager, provider, start_manager, until_all_is_given_back, until_error};
use crate::support::{AWAIT_GO, Rota, until};

fn with_commands(start: &str, stop: &str, settings: &str) -> Rota {
    let rota = Rota::new();
    rota.write("start.sh", start);
    rota.write("stop.sh", stop);
    let commands = "kind = 'command'\nstart = ['sh', 'start.sh']\nstop = ['sh', 'stop.sh']";
    start_manager(&rota, &format!("[providers.lab]\n{commands}\n{settings}"));
    rota
}

#[test]
fn nodes_come_for_the_work_outlast_a_killed_manager_and_go() {
    let start = r#"echo "$ROTA_NODE $*" >>started; echo "$ROTA_JOIN" >ticket; echo "id-$ROTA_NODE"; exec "$@""#;
    let settings =
        "cpus = 2\nmemory = '1G'\nlabels = { disk = 'ssd' }\nmax_nodes = 3\nidle_exit = '1s'";
    let rota = with_commands(start, r#"echo "$ROTA_OUTER_ID" >>stopped"#, settings);
    rota.fails("rota submit --cpus 3 -- true", 1, "provider lab has up to 3 node(s) of 2 CPUs");
    rota.fails("rota submit --require disk=tape -- true", 1, "disk=ssd");
    rota.ok("rota submit --hold -- true");

    rota.write("task.sh", format!("echo $ROTA_TASK_ID; {AWAIT_GO}"));
    let job = rota
        .ok("rota submit --array 1-9 --max-running 4 --mem 100M --require disk=ssd -- sh task.sh");
    rota.until_running(&job, 4);
    until(|| {
        provider(&rota)["starts"]
            .as_array()
            .unwrap()
            .iter()
            .all(|start| start["outer_id"].is_string())
    });
    assert!(!rota.has_process("rota1_") && !rota.read("started").contains("rota1_"));
    rota.fails("ROTA_HOME=other ROTA_JOIN=$(cat ticket) rota agent --name other", 1, "is spent");

    kill_manager(&rota);
    rota.write("go", "");
    rota.ok(&format!("rota wait {job}"));
    until_all_is_given_back(&rota);
    assert_eq!(rota.read("started").lines().count(), 2);
    assert_eq!(rota.ok("sort stopped"), "id-lab-1-1\nid-lab-1-2");
    assert_eq!(rota.ok(&format!("rota logs {job} | xargs")), "1 2 3 4 5 6 7 8 9");
}

#[test]
fn a_failure_is_shown_where_the_user_looks_until_it_is_mended() {
    let start = r#"[ -e mended ] || { echo "no quota for $ROTA_JOIN" >&2; exit 3; }; "$@" &"#;
    let rota = with_commands(start, "", "idle_exit = '1h'");
    let job = rota.ok("rota submit -- true");
    until_error(&rota, "(exit status: 3): no quota for TICKET");
    assert!(rota.ok("rota providers").contains("no quota"));
    assert!(rota.ok(&format!("rota why {job}")).contains("no quota"));

    rota.write("mended", "");
    rota.ok(&format!("rota config reload; rota wait {job}; rota down"));
    until(|| !rota.has_process("rota agent") && !rota.has_process("rota keeper"));
}

#[test]
fn a_start_that_is_no_longer_needed_is_taken_back_and_its_ticket_with_it() {
    let rota = with_commands(
        r#"echo "$ROTA_JOIN" >ticket; echo 812"#,
        "echo $ROTA_OUTER_ID >stopped",
        "idle_exit = '1s'",
    );
    let job = rota.ok("rota submit -- true");
    rota.until_lines("ticket", 1);
    assert!(rota.ok(&format!("rota why {job}")).contains("provider lab has 1 node(s) queued"));
    let late_agent =
        |name| format!("ROTA_HOME=late ROTA_JOIN=$(cat ticket) rota agent --name {name}");
    rota.fails(&late_agent("other"), 1, "for node lab-1-1");

    rota.ok(&format!("rota cancel {job}"));
    until_all_is_given_back(&rota);
    assert_eq!(rota.read("stopped"), "812\n");
    rota.fails(&late_agent("lab-1-1"), 1, "is spent");
}
