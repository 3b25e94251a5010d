//! Understanding a failed sweep, and mending it: tables, causes, retries and logs.

use serde_json::{Value, json};

use crate::support::Rota;

/// Each sample notes that it ran. Some need more memory or time, and some fail until they are mended.
const ANALYSE: &str = r#"#!/bin/sh
echo "$1" >> ran
case $2 in
large) exec awk 'BEGIN { s = "x"; for (i = 0; i < 26; i++) s = s s; system("sh ./pause") }' ;;
slow) sh ./pause ;;
broken) [ -e mended ] || { echo "reading $1"; echo "bad checksum in $1.fastq" >&2; exit 3; } ;;
lost) [ -e mended ] || { echo "no reference genome for $1" >&2; exit 3; } ;;
esac
echo "$1 is done"
"#;

fn kind_of(row: usize) -> &'static str {
    match row {
        7 | 107 | 207 => "large",
        11 | 311 => "slow",
        20 | 120 | 220 | 320 => "broken",
        499 => "lost",
        _ => "plain",
    }
}

#[test]
fn a_sweep_of_500_rows_is_understood_and_mended_and_no_good_task_runs_twice() {
    let rota = Rota::up("--cpus 8 --mem 16G", "");
    rota.write("analyse.sh", ANALYSE);
    rota.write("pause", "[ $ROTA_ATTEMPT -gt 1 ] || sleep 600");
    let rows: String = (0..500).map(|row| format!("{row:04};{}\r\n", kind_of(row))).collect();
    rota.write("samples.csv", format!("\u{feff}Samples of March;\r\n\r\nSample ID;Kind\r\n{rows}"));
    let options = "--name sweep --each-row samples.csv --mem 40M --time 1h";
    let submit = format!("rota submit {options} analyse.sh {{sample_id}} {{kind}}");

    let preview = rota.ok(&submit.replace("submit", "submit --dry-run"));
    assert!(preview.contains("analyse.sh 0007 large") && preview.contains("490 more"), "{preview}");
    assert_eq!(rota.ok(&submit), "1");
    // The limit falls only once the slow ones are all that is left, however busy this machine is.
    rota.until_ok("rota job 1 | grep -E '^tasks +2 running, 490 succeeded, 8 failed'");
    rota.until_ok(
        "n=$(( $(cat seconds || echo 0) + 1 )); echo $n > seconds; rota update 1 --time ${n}s",
    );
    rota.fails("rota wait 1", 1, "");

    let job = rota.json("job 1");
    assert_eq!(job["failures"], json!({ "exit-code": 5, "out-of-memory": 3, "time-limit": 2 }));
    assert_eq!(job["command"], json!(["analyse.sh", "{sample_id}", "{kind}"]));
    assert_eq!(job["folder"], rota.ok("pwd -P"));
    let text = rota.ok("rota job 1");
    for line in [
        "5 failed with exit-code 3: tasks 20, 120, 220, 320, 499",
        "task 20 (Sample ID=0020 Kind=broken) on local",
        "| bad checksum in 0020.fastq",
        "tasks 20, 120, 220, 320 end this way",
        "| no reference genome for 0499",
        "3 failed with out-of-memory: tasks 7, 107, 207",
        "2 failed with time-limit: tasks 11, 311",
        "rota retry 1 --reason out-of-memory --mem",
    ] {
        assert!(text.contains(line), "{line:?} is not in:\n{text}");
    }
    let stdout = rota.ok("rota logs 1 --failed --tag");
    assert_eq!(stdout, "20: reading 0020\n120: reading 0120\n220: reading 0220\n320: reading 0320");

    rota.fails("rota retry 1.0", 1, "no such task");
    rota.fails("rota retry 1 --reason signal", 1, "no such task");
    let retry = |what: &str, failures: Value| {
        rota.ok(&format!("rota retry {what}; rota wait 1 || true"));
        assert_eq!(rota.json("job 1")["failures"], failures, "{what}");
    };
    retry(
        "1 --reason out-of-memory --mem 1G --time 1h",
        json!({ "exit-code": 5, "time-limit": 2 }),
    );
    retry("1 --reason time-limit", json!({ "exit-code": 5 }));
    rota.write("mended", "");
    retry("1.20 1.499", json!({ "exit-code": 3 }));
    assert_eq!(rota.json("job 1")["state"], "failed");
    retry("1 --exit-code 3", json!({}));

    let job = rota.json("job 1");
    assert_eq!((&job["state"], &job["tasks"]["succeeded"]), (&json!("succeeded"), &json!(500)));
    assert_eq!(events(&job), ["changed", "retried", "retried", "retried", "retried"]);
    let ran = rota.read("ran");
    for row in 0..500 {
        let runs = ran.lines().filter(|line| *line == format!("{row:04}")).count();
        assert_eq!(runs, if kind_of(row) == "plain" { 1 } else { 2 }, "row {row}");
    }
}

/// The kind of each entry in a job's history.
pub(crate) fn events(job: &Value) -> Vec<&str> {
    job["history"].as_array().unwrap().iter().filter_map(|entry| entry["event"].as_str()).collect()
}

#[test]
fn a_retry_of_one_task_leaves_the_rest_as_they_ended_through_a_restart() {
    let rota = Rota::up("--cpus 1", "");
    let task =
        "echo $ROTA_TASK_ID >> ran; [ -e mended ] || exit 1; until [ -e go ]; do sleep 0.05; done";
    rota.fails(
        &format!("rota run --array 1-200 --max-fails 2 -- sh -c '{task}'"),
        1,
        "exit-code 1",
    );
    rota.fails("rota retry 1.200", 1, "no such task that ran");
    rota.fails("rota retry 1.201", 1, "has no task 201");
    rota.ok("rm ran; touch mended; rota retry 1.2");
    rota.until_lines("ran", 1);
    rota.ok(&format!("kill -9 {}; touch go", rota.pid("manager")));
    rota.fails("rota wait 1", 1, "");
    assert_eq!(rota.read("ran"), "2\n");
    let tasks =
        json!({ "pending": 0, "running": 0, "succeeded": 1, "failed": 1, "cancelled": 198 });
    assert_eq!(rota.json("job 1")["tasks"], tasks);

    rota.ok("rota retry 1; rota wait 1");
    assert_eq!(rota.ok("sort -n ran"), rota.ok("seq 200"));
}

#[test]
fn cells_and_lines_reach_their_tasks_as_text() {
    let rota = Rota::up("", "");
    rota.write("table.tsv", "name\tnote\n$(touch run)\t\"two\nlines {} {name}\"\n");
    let printed = rota.ok("rota run --each-row table.tsv -- printf '[%s]' {name} {note}");
    assert_eq!(printed, "[$(touch run)][two\nlines {} {name}]");
    let printed = rota.ok("rota run --each-row table.tsv -- sh -c 'echo \"$ROTA_ROW_NAME\"'");
    assert_eq!(printed, "$(touch run)");
    assert!(!rota.path("run").exists());
    rota.fails(
        "rota submit --dry-run --each-row table.tsv -- sh -c 'echo {name}'",
        0,
        "the shell would",
    );
    rota.fails("rota run --each-row table.tsv -- echo {nmae}", 2, "{nmae} is not a column");

    let ran = rota.run("printf ' a \\t\\n' | rota run --each-line - -- printf '[%s]' {}");
    assert_eq!(ran.stdout, "[ a]");
    assert!(ran.stderr.contains("spaces at the end of 1 line"), "{}", ran.stderr);
}

#[test]
fn logs_give_the_last_lines_of_each_task() {
    let rota = Rota::up("--cpus 2", "");
    rota.ok("rota run --array 1-2 -- sh -c 'seq 300000; printf end$ROTA_TASK_ID' > /dev/null");
    assert_eq!(rota.ok("rota logs 1 --tail 2 --tag"), "1: 300000\n1: end1\n2: 300000\n2: end2");

    rota.ok("rota submit -- sh -c 'seq 300000; echo >> up; until [ -e go ]; do sleep 0.05; done; echo a; echo b'");
    rota.until_ok("[ \"$(rota logs 2 --tail 1)\" = 300000 ]");
    let mut follower = rota.background("exec rota logs 2 -f --tail 1 > followed");
    rota.until_lines("followed", 1);
    rota.write("go", "");
    assert_eq!(follower.code(), 0);
    assert_eq!(rota.read("followed"), "300000\na\nb\n");
}

#[test]
fn a_step_fans_out_over_the_list_that_the_step_before_it_wrote() {
    let rota = Rota::up("--cpus 2", "");
    rota.write("samples.txt", "yesterday\n");
    rota.write(
        "steps.toml",
        "list_at_start = true
         jobs.find.command = 'cp today.txt samples.txt'
         jobs.each = { command = ['echo', '{}'], each_line = 'samples.txt', after = 'find', hold = true }
         jobs.sum = { command = 'true', after = 'each' }",
    );
    rota.write("today.txt", "a\r\nb\r\nc\r\n");
    assert_eq!(rota.ok("rota submit --file steps.toml"), "1\n2\n3");
    rota.ok("rota wait 1; rota update 2 --name fanned");
    rota.ok(&format!("kill -9 {}", rota.pid("manager")));
    rota.until_ok("rota release 2");
    rota.ok("rota wait 3");
    assert_eq!(rota.ok("rota logs 2"), "a\nb\nc");
    let job = rota.json("job 2");
    assert_eq!((&job["name"], &job["pipeline"]), (&json!("fanned"), &json!("steps")));
    assert_eq!(events(&job), ["changed", "released", "listed"]);
    assert_eq!(rota.rows("jobs --all").len(), 3);

    let id = rota.ok("rota submit --list-at-start --each-row late.csv -- echo {b}");
    rota.fails(
        &format!("rota wait {id}"),
        1,
        "late.csv, could not be read on node local: No such file",
    );
    rota.write("late.csv", "a\n1\n");
    rota.fails(&format!("rota retry {id}; rota wait {id}"), 1, "{b} is not a column");
    rota.write("late.csv", "a,b\n1,2\n3,4\n");
    rota.ok(&format!("rota retry {id}; rota wait {id}"));
    assert_eq!(rota.ok(&format!("rota logs {id}")), "2\n4");
    rota.fails("rota submit --list-at-start --each-line - -- true", 2, "cannot read a pipe");
}

#[test]
fn a_dry_run_is_refused_as_a_submission_is_and_leaves_nothing() {
    let rota = Rota::up("--cpus 2", "[pools.default]\ndefault_time = '10m'\nmax_time = '1h'");
    let preview = serde_json::from_str::<Value>(
        &rota.ok("rota submit --dry-run --json --array 1-5 --deadline +2h -- true"),
    )
    .unwrap();
    assert_eq!((&preview["tasks"], &preview["time_limit_s"]), (&json!(5), &json!(600.0)));
    rota.fails("rota submit --dry-run --time 2h -- true", 1, "above the 1h");
    rota.fails("rota submit --dry-run --after 9 -- true", 1, "no job 9");
    rota.fails(
        "rota submit --dry-run --array 1-99 --deadline +1h -- true",
        1,
        "cannot be promised",
    );
    rota.write("steps.toml", "jobs.a.command = 'true'\njobs.b = { command = 'true', after = 'a' }");
    assert_eq!(
        rota.json("submit --dry-run --file steps.toml")["jobs"][1]["waits_for"],
        json!(["a"])
    );
    assert_eq!(rota.ok("rota jobs --all --json; rota reservations --json"), "[]\n[]");
}
