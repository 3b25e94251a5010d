//! Changing jobs, and picking them without their ids.

use serde_json::{Value, json};

use crate::federation::Federation;
use crate::mending::events;
use crate::support::{AWAIT_GO, Rota, free_address};

/// Shortens a running job's limit to the least that it will take.
fn cut_short(rota: &Rota, job: u64) {
    rota.until_ok(&format!(
        "n=$(( $(cat seconds || echo 0) + 1 )); echo $n > seconds; rota update {job} --time ${{n}}s"
    ));
}

#[test]
fn a_running_task_outlives_its_old_limit_and_is_warned_before_its_new_one() {
    let rota = Rota::listening("--cpus 2", "");
    let task = format!("trap \"echo >> warned\" USR1; echo >> up; {AWAIT_GO}");
    rota.ok(&format!("rota submit --time 10s --signal USR1@2 -- sh -c '{task}'"));
    rota.until_lines("up", 1);
    // This one starts later, and so shows when the old limit has passed.
    rota.ok("rota update 1 --time +1h; rota submit --time 10s -- sleep 600");
    rota.ok(&format!("kill -9 {}", rota.pid("manager")));
    rota.fails("rota wait 2", 1, "time-limit");
    let task = &rota.json("tasks 1")[0];
    assert_eq!((&task["state"], &task["time_limit_s"]), (&json!("running"), &json!(3610.0)));
    assert_eq!(rota.read("warned"), "");

    rota.fails("rota update 1 --time 5s", 1, "would end it now");
    rota.fails("rota update 1 --cpus 2", 1, "is running");
    cut_short(&rota, 1);
    rota.fails("rota wait 1", 1, "time-limit");
    rota.fails("rota update 1 --time 1h", 1, "has already ended");
}

#[test]
fn an_update_is_admitted_as_a_submission_is_and_outlasts_a_restart() {
    let pools = "[pools.default]\nmax_time = '1h'\n[pools.short]\nmax_time = '5m'\n[pools.long]";
    let rota = Rota::up("--cpus 2", pools);
    rota.ok(&format!("rota submit -- sh -c '{AWAIT_GO}'"));
    rota.ok("rota submit --cpus 2 -- sh -c 'echo $ROTA_CPUS'; rota submit --after 1 -- echo last");
    rota.until_running("1", 1);
    rota.fails("rota update 2 --time 2h", 1, "above the 1h");
    rota.fails("rota update 2 --pool short", 1, "above the 5m");
    rota.fails("rota update 2 --cpus 3", 1, "could never run");
    rota.fails("rota update 2 --max-running 0", 2, "1 or more");
    rota.fails("rota update 1 --pool long", 1, "is running");
    rota.fails("rota update 2", 2, "--time");

    rota.ok("rota update 2 3 --pool long --time 2h --cpus 1 --priority high --name moved");
    rota.ok("rota wait 2");
    assert_eq!(rota.ok("rota logs 2"), "1");
    rota.ok(&format!("kill -9 {}", rota.pid("manager")));
    rota.until_ok("rota update 3 --begin +1h");
    let job = rota.json("job 3");
    assert_eq!((&job["pool"], &job["reason"]), (&json!("long"), &json!("dependency")));
    let change = "time from 1h to 2h, priority from normal to high, pool from default to long";
    assert!(job["history"][0]["message"].as_str().unwrap().starts_with(change), "{job}");
    assert!(rota.ok("rota why 3").contains("job 1"));
    rota.ok("touch go; rota wait 1");
    rota.until_ok("rota why 3 | grep 'may not begin'");
    rota.ok("rota update 3 --begin +0s; rota wait 3");
}

#[test]
fn a_new_size_is_for_the_tasks_that_have_not_started() {
    let rota = Rota::up("--cpus 4", "");
    let task = format!("echo $ROTA_CPUS >> cpus; {AWAIT_GO}");
    rota.ok(&format!("rota submit --array 1-3 --cpus 3 --max-running 1 -- sh -c '{task}'"));
    rota.until_lines("cpus", 1);
    rota.ok("rota update 1 --cpus 1 --max-running 3");
    assert_eq!(rota.until_lines("cpus", 2), ["3", "1"]);

    // The first task is found with its own size, so the node is still full.
    rota.ok(&format!("kill -9 {}", rota.pid("manager")));
    rota.until_ok("rota nodes --json | grep -A1 '\"used\"' | grep -w 4");
    assert_eq!(rota.json("job 1")["tasks"]["pending"], 1);
    rota.ok("touch go; rota wait 1");
}

#[test]
fn a_longer_limit_breaks_no_promise() {
    let rota = Rota::up("--cpus 2", "");
    rota.ok(&format!("rota submit --no-requeue --time 10m -- sh -c '{AWAIT_GO}'"));
    rota.until_running("1", 1);
    rota.ok("rota maintenance add --from +1h --to +2h");
    rota.fails("rota update 1 --time 90m", 1, "maintenance needs node local");
    rota.ok("rota update 1 --time 40m");
    // What is promised from now on allows for the longer limit.
    rota.fails("rota submit --cpus 2 --time 5m --deadline +30m -- true", 1, "cannot be promised");
    rota.ok("rota submit --cpus 2 --time 5m --deadline +50m -- true");
    rota.fails("rota update 1 --time 48m", 1, "a reservation or maintenance needs");
    rota.fails("rota update last --time 10m", 1, "was promised for the job as it is");
    assert_eq!(rota.json("job 1")["time_limit_s"], 2400.0);
}

#[test]
fn jobs_are_picked_by_name_state_pool_and_user() {
    let rota = Rota::up("--cpus 1", "[pools.default]\n[pools.other]");
    for options in ["--name run-1", "--name run-2", "--name run-3 --pool other", "--name rerun-4"] {
        rota.ok(&format!("rota submit {options} -- sleep 600"));
        rota.until_running("1", 1);
    }
    assert_eq!(rota.rows("jobs --name 'run-*'").len(), 3);
    assert_eq!(rota.ok("rota hold --name 'run-*' --state pending"), "2\n3");
    assert_eq!(rota.ok("rota release --pool other"), "3");
    assert_eq!(rota.ok("rota cancel --user nobody"), "");
    assert_eq!(rota.ok("rota cancel --name '*-[24]' --user $(id -un)"), "2\n4");
    assert_eq!(rota.rows("jobs").len(), 2);
    rota.fails("rota cancel", 2, "IDS");
    rota.fails("rota cancel 1 --pool other", 2, "cannot be used with");
    rota.fails("rota cancel --state failed", 2, "has ended");
}

#[test]
fn every_change_works_through_a_router() {
    let federation =
        Federation::start(&[("a", ""), ("b", "")], "federation.weights = { a = 1, b = 1 }");
    federation.until_all_up();
    let rota = &federation.rota;
    rota.ok("rota submit --array 1-4 --time 1h -- sleep 600");
    rota.until_running("1", 4);
    rota.fails("rota update 1 --cpus 64", 1, "member ");
    cut_short(rota, 1);
    rota.fails("rota wait 1", 1, "");
    assert_eq!(rota.json("job 1")["failures"], json!({ "time-limit": 4 }));

    rota.ok("rota submit --hold --name first -- sh -c 'printf \"n;code\\nx;0\\ny;3\\nz;4\\n\" > codes.csv'");
    let task = "sh -c 'echo $0 >> ran; [ -e mended ] && exit; echo no $0 >&2; exit $1' {n} {code}";
    rota.ok(&format!("rota submit --after 2 --list-at-start --each-row codes.csv -- {task}"));
    assert_eq!(rota.ok("rota update 3 --name second; rota release --name 'f*'"), "2");
    rota.fails("rota wait 3", 1, "");
    let job = rota.json("job 3");
    assert_eq!(job["causes"].as_array().unwrap().len(), 2);
    assert!(rota.ok("rota job 3").contains("| no z"));
    assert_eq!(rota.ok("rota logs 3 --failed --stderr --tag --tail 1"), "1: no y\n2: no z");
    rota.ok("touch mended; rota retry 3 --exit-code 4; rota wait 3 || rota retry 3.1; rota wait 3");
    assert_eq!(rota.ok("sort ran | xargs"), "x y y z z");
    assert_eq!(events(&rota.json("job 3")), ["changed", "listed", "retried", "retried"]);
    assert!(rota.ok("rota submit --dry-run --each-row codes.csv -- echo {n}").contains("echo z"));
}

#[test]
#[ignore = "needs curl"]
fn every_change_works_over_rest() {
    let address = free_address();
    let rota = Rota::up(&format!("--cpus 2 --http {address}"), "");
    rota.ok("echo \"Authorization: Bearer $(rota token)\" > token");
    let call = |method: &str, path: &str, body: Value| -> Value {
        rota.write("body", if body.is_null() { String::new() } else { body.to_string() });
        let curl = "curl --silent --noproxy '*' -H @token --data-binary @body";
        rota.ok(&format!("{curl} -X {method} '{address}/api/v1/jobs{path}'")).parse().unwrap()
    };
    let command = ["sh", "-c", "echo bad >&2; exit $0", "{code}"];
    let table = "n,code\na,1\nb,2\nc,2\n";
    let job = json!({ "command": command, "each_row": table, "hold": true });
    assert_eq!(call("POST", "/dry-run", job.clone())["commands"][2][3], "2");
    assert_eq!(call("POST", "", job)["id"], 1);
    assert_eq!(
        call("PATCH", "/1", json!({ "name": "sweep", "time_limit_s": 60 }))["name"],
        "sweep"
    );
    assert_eq!(call("PATCH", "/1", json!({ "cpus": 9 }))["code"], "refused");
    assert_eq!(call("GET", "?name=sw*", Value::Null)[0]["id"], 1);
    assert_eq!(call("POST", "/cancel?nmae=x&state=pending", Value::Null)["code"], "invalid");
    assert_eq!(call("POST", "/cancel", Value::Null)["code"], "invalid");
    assert_eq!(call("POST", "/release?name=sw*", Value::Null), json!([1]));
    rota.fails("rota wait 1", 1, "");
    let job = call("GET", "/1", Value::Null);
    assert_eq!(job, rota.json("job 1"));
    assert_eq!(job["causes"][0]["examples"][0]["stderr"], json!(["bad"]));

    assert_eq!(call("POST", "/1/retry", json!({ "task": "0" }))["code"], "invalid");
    for body in [json!({ "tasks": "0-1", "exit_code": 2 }), Value::Null] {
        assert_eq!(call("POST", "/1/retry", body)["id"], 1);
        rota.fails("rota wait 1", 1, "");
    }
    let attempts: Vec<_> =
        rota.rows("tasks 1").iter().map(|task| task["attempt"].clone()).collect();
    assert_eq!(attempts, [2, 3, 2]);

    rota.write("lines", "a\nb\n");
    let source = json!({ "each_line": rota.path("lines") });
    call("POST", "", json!({ "command": ["echo", "{}"], "list_at_start": source }));
    assert_eq!(rota.ok("rota wait 2; rota logs 2"), "a\nb");
}
