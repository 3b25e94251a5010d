//! Pipelines, schedules and notifications.

use serde_json::{Value, json};

use crate::support::{Rota, until};

const PIPELINE: &str = r#"
time = "20s"
retries = 1

[jobs.report]
command = ["sh", "-c", "cat parts.* > report; echo $COLOUR >> report"]
after = ["load", "clean"]
env = { COLOUR = "red" }

[jobs.clean]
script = "clean.sh"
after = "load"
array = "1-2"

[jobs.load]
command = "echo 0 > parts.0"
cpus = 2
"#;

/// A cluster, with the pipeline in `night.toml` as an editor on Windows would save it.
fn with_pipeline() -> Rota {
    let rota = Rota::up("--cpus 2", "");
    rota.write("clean.sh", "test -e parts.0 && echo $ROTA_TASK_ID > parts.$ROTA_TASK_ID");
    rota.write(
        "night.toml",
        format!("\u{feff}{}", PIPELINE.replace('\n', "\r\n").replace("retries", "Retries")),
    );
    rota
}

#[test]
fn a_pipeline_runs_in_order_within_one_reservation() {
    let rota = with_pipeline();
    rota.fails("rota submit --file night.toml --deadline +100s", 1, "the earliest deadline is");
    let submit = "rota submit --file night.toml --deadline +10m --key tonight";
    assert_eq!(rota.ok(submit), "1\n2\n3");
    assert_eq!(rota.ok(submit), "1\n2\n3", "the same key gives the same jobs");
    rota.ok("rota wait 3");
    assert_eq!(rota.read("report"), "0\n1\n2\nred\n");
    let clean = rota.json("job 2");
    assert_eq!(clean["name"], "clean");
    assert_eq!(clean["reservation"], 1);
    until(|| rota.json("reservation show 1")["state"] == "ended");
}

#[test]
fn a_bad_pipeline_is_refused_by_name_and_nothing_is_stored() {
    let rota = with_pipeline();
    for (from, to, code, saying) in [
        ("cpus = 2", "after = 'report'", 2, "load after report after load"),
        ("cpus = 2", "cups = 2", 2, "[jobs.load]: `cups` is not a key"),
        ("script =", "scirpt =", 2, "`scirpt` is not a key"),
        ("[jobs.", "[job.", 2, "`job` is not a key"),
        ("\"1-2\"", "[1, 2]", 2, "`array` takes one string or number"),
        ("cpus = 2", "cpus = false", 2, "`cpus` takes one string or number"),
        ("parts.0\"", "{}\"\neach_line = 'clean.sh'", 2, "ROTA_ENTRY"),
        ("cpus = 2", "mem = 4", 2, "has no unit"),
        ("after = \"load\"", "after = 'lode'", 2, "\"clean\" waits for \"lode\""),
        ("array = \"1-2\"", "cpus = 99", 1, "job \"clean\": "),
    ] {
        rota.write("bad.toml", PIPELINE.replace(from, to));
        rota.fails("rota submit --file bad.toml", code, saying);
    }
    rota.fails("rota submit night.toml", 2, "rota submit --file night.toml");
    rota.fails("echo 'print(1)' > a.py; rota submit a.py", 2, "has no #! line");
    assert_eq!(rota.json("jobs --all"), json!([]));
}

#[test]
fn a_failed_chain_is_retried_parents_first() {
    let rota = Rota::up("", "");
    let jobs = "jobs.a = { command = 'test -e go', hold = false }\njobs.b = { command = 'true', after = 'a', hold = false }";
    rota.write("chain.toml", format!("hold = true\n{jobs}"));
    rota.fails("rota submit --file chain.toml && rota wait 2", 1, "dependency-failed");
    rota.fails("rota retry 2", 1, "waits for job 1, which did not succeed");
    rota.ok("touch go; rota retry 1 2 && rota wait 2");
}

#[test]
fn a_schedule_shows_how_its_run_ended_and_leaves_last_alone() {
    let rota = Rota::up("", "");
    rota.write("bad.toml", "jobs.a.command = 'exit 3'");
    rota.ok("rota run -- true");
    rota.ok("rota schedule add --cron '* * * * * *' --tz Asia/Tokyo --file bad.toml");
    until(|| rota.ok("rota schedule list").ends_with(": failed"));
    assert!(rota.ok("rota schedule list").contains(" JST"));
    assert_eq!(rota.json("job last")["id"], 1);
    assert_eq!(rota.json("job 2")["tags"]["schedule"], "1");
}

#[test]
fn a_notify_command_reads_the_event_and_its_failure_is_shown() {
    let rota = Rota::up("", "");
    rota.fails("MINE=1 rota run --notify 'test $MINE = 1 && cat > $ROTA_EVENT' -- false", 1, "");
    let event: Value = rota.until_lines("job-failed", 1)[0].parse().unwrap();
    assert_eq!(event["event"], "job-failed");
    assert_eq!(event["job"]["exit_code"], 1);

    rota.ok("rota run --notify 'exit 3' -- true");
    until(|| rota.json("job last")["notifications"][0]["state"] == "failed");
    assert_eq!(rota.json("job last")["state"], "succeeded");
    assert!(rota.ok("rota job last").contains("job-succeeded: job 4 failed (exit-code)"));
}

#[test]
fn a_schedule_books_ahead_fires_and_is_paused_and_removed() {
    let rota = with_pipeline();
    let add = |options: &str| format!("rota schedule add {options} --file night.toml");
    rota.fails(&add("--cron '0 1 * *' --tz UTC"), 2, "five fields");
    rota.fails(&add("--cron '0 1 * * *' --tz Berlin"), 2, "Europe/Berlin");
    rota.fails(&add("--cron '0 1 * * *' --tz UTC --by 01:01"), 1, "cannot be promised");
    assert_eq!(rota.ok(&add("--cron '0 1 1 1 *' --tz Europe/Berlin --by 06:00")), "1");
    let booked = &rota.json("reservations")[0];
    assert!(booked["deadline"].as_str().unwrap().ends_with("-01-01T05:00:00.000Z"), "{booked}");

    rota.ok("rota schedule pause 1");
    assert_eq!(rota.json("schedule list")[0]["paused"], true);
    assert_eq!(rota.json("reservations"), json!([]));
    rota.ok("rota schedule resume 1");
    until(|| rota.json("schedule list")[0]["reservation"].is_number());

    rota.ok("rota schedule remove 1");
    rota.ok("rota schedule add --cron '*/2 * * * * *' --tz UTC --file night.toml");
    rota.ok("rm clean.sh");
    rota.until_lines("report", 4);
    assert_eq!(rota.json("schedule list")[0]["runs"][0]["jobs"], json!([1, 2, 3]));
}
