//! Just past each limit of `docs/limits.md` comes a quick, clear refusal.

use crate::support::{Rota, free_address, until};

/// Runs `prepare`, and then `rota` with half a gibibyte of memory and ten seconds of CPU.
#[track_caller]
fn refused(rota: &Rota, prepare: &str, command: &str, saying: &str) {
    rota.fails(&format!("{prepare}\nulimit -v 524288 -t 10; rota {command}"), 2, saying);
}

// Each of these returns a line of shell that writes the file `input`.

fn fill(bytes: usize, line: &str) -> String {
    format!("yes '{line}' | head -c {bytes} > input")
}

fn depth(levels: usize) -> String {
    format!("echo \"[pools.'$(seq -s. {levels})']\" > input")
}

fn stages(count: usize) -> String {
    let stages = format!(r#"printf '[[stages]]\nduration = "1m"\n%.0s' $(seq {count})"#);
    format!(r#"(echo "by = '+9d'"; {stages}) > input"#)
}

fn pipeline(jobs: usize) -> String {
    format!(r#"seq {jobs} | awk '{{ print "jobs.j" $1 ".command = \"x\"" }}' > input"#)
}

/// In `option`, `&` stands for the line's number.
fn directives(count: usize, option: &str) -> String {
    format!("seq {count} | sed 's/.*/#ROTA {option}/' > input")
}

#[test]
fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let rota = Rota::up("", "");
    let long = "x".repeat(1000);

    // A job's command.
    refused(&rota, &fill((4 << 20) + 1, "#"), "submit input", "limit of 4 MiB");
    refused(&rota, "", "submit /dev/zero", "limit of 4 MiB");
    let variables = directives(2100, &format!("--env A&={long}"));
    refused(&rota, &variables, "submit input", "environment must be cut");
    let arguments = format!("ulimit -s 65536; set -- $(yes {long} | head -2100)");
    refused(&rota, &arguments, r#"submit -- "$@""#, "arguments must be cut");
    let large_folder = "mkdir -p big; truncate -s 513M big/file";
    refused(&rota, large_folder, "submit --send big -- true", "limit of 512 MiB");

    // Its tasks.
    refused(&rota, "", "submit --array 0-100000000 -- true", "100000000");
    refused(&rota, "", "submit --gang 100001 -- true", "at most 100000 members");
    let each_line = "submit --each-line input -- true";
    refused(&rota, &fill((48 << 20) + 1, "line"), each_line, "limit of 48 MiB");
    let long_entry = r"head -c 102401 /dev/zero | tr '\0' x > input";
    refused(&rota, long_entry, each_line, "at most 102400 bytes");

    // Its other options, and pipelines.
    let parents = directives(101, "--after '$(seq -s, 1000)'");
    refused(&rota, &parents, "submit input", "at most 100000 jobs");
    let long_name = format!("submit --name {} -- true", "x".repeat(1025));
    refused(&rota, "", &long_name, "at most 1024 bytes");
    refused(&rota, &directives(65, "--resource r&=1"), "submit input", "at most 64 kinds");
    refused(&rota, &pipeline(1001), "submit --file input", "1 to 1000 jobs");

    // Configurations and nodes.
    refused(&rota, &depth(33), "config check input", "1 to 32 words");
    let members = "seq 257 | sed 's/.*/[members.m&]/' > input";
    refused(&rota, members, "config check input", "at most 256");
    refused(&rota, "", "agent --gpus 65", "64");

    // Reservations.
    refused(&rota, &stages(257), "reserve --file input", "256");
    refused(&rota, "", "reserve --count 100001 --duration 1s --by +9d", "100000");
    refused(&rota, "", "reserve --duration 1s --by +401d", "400");
    refused(&rota, "", "reserve --duration 1s --by +5m --every 9m", "at least 10m");
    assert_eq!(rota.json("jobs --all"), serde_json::json!([]));

    // At the limit, each is taken.
    rota.ok(&format!("{} ; rota config check input", depth(32)));
    rota.ok(&format!("{} ; rota reserve --file input", stages(256)));
    rota.ok(&format!("{} ; rota submit --hold --file input", pipeline(1000)));
    rota.ok(&format!(
        "{} || true; rota run input; rota submit --hold --array 1-100000000 -- true",
        fill(4 << 20, "#")
    ));
}

#[test]
fn one_users_connections_are_limited_and_others_are_served() {
    let rota = Rota::listening("", "connections_per_user = 3");
    rota.ok("for user in ann bob; do ROTA_HOME=$user rota login $(rota invite --user $user); done");
    let followers: [_; 3] = std::array::from_fn(|_| {
        rota.background("export ROTA_HOME=ann; until rota events -f >/dev/null 2>&1; do :; done")
    });
    until(|| rota.run("ROTA_HOME=ann rota status").stderr.contains("ann has 3 connections open"));
    rota.ok("ROTA_HOME=bob rota status");
    drop(followers);
    rota.kill_all(|environment| environment.contains("ROTA_HOME=ann"));
    rota.until_ok("ROTA_HOME=ann rota status");
}

#[test]
#[ignore = "needs curl"]
fn a_body_past_the_limit_is_refused() {
    let address = free_address();
    let rota = Rota::up(&format!("--http {address}"), "");
    let post = format!(
        "curl -s -w ' %{{http_code}}' -H \"Authorization: Bearer $(rota token)\" --data-binary @body {address}/api/v1/jobs"
    );
    let answer = rota.ok(&format!("truncate -s 8388609 body; {post}"));
    assert!(answer.contains("8 MiB"), "{answer}");
    assert!(answer.ends_with("400"), "{answer}");
}
