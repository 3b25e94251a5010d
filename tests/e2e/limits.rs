//! Just past each limit of `docs/limits.md` comes a quick, clear refusal.

use crate::support::{Rota, free_address, until};

/// The command gets half a gibibyte of memory and ten seconds of CPU.
#[track_caller]
fn refused(rota: &Rota, prepare: &str, command: &str, code: i32, saying: &str) {
    rota.fails(&format!("{prepare}\nulimit -v 524288 -t 10; rota {command}"), code, saying);
}

#[test]
fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let rota = Rota::up("", "");
    let fill = |bytes: usize, line: &str| format!("yes '{line}' | head -c {bytes} > input");
    let depth = |levels| format!("echo \"[pools.'$(seq -s. {levels})']\" > input");
    let stages = |count| {
        format!(
            "(echo \"by = '+9d'\"; printf '[[stages]]\\nduration = \"1m\"\\n%.0s' $(seq {count})) > input"
        )
    };
    let chain = |count| {
        format!("seq {count} | awk '{{ print \"jobs.j\" $1 \".command = \\\"x\\\"\" }}' > input")
    };
    let directives =
        |count, option: &str| format!("seq {count} | sed 's/.*/#ROTA {option}/' > input");
    let long = "x".repeat(1000);
    for (prepare, command, code, saying) in [
        (fill((4 << 20) + 1, "#"), "submit input", 2, "limit of 4 MiB"),
        (String::new(), "submit /dev/zero", 2, "limit of 4 MiB"),
        (
            directives(2100, &format!("--env A&={long}")),
            "submit input",
            2,
            "environment must be cut",
        ),
        (
            format!("ulimit -s 65536; set -- $(yes {long} | head -2100)"),
            "submit -- \"$@\"",
            2,
            "arguments must be cut",
        ),
        (String::new(), "submit --array 0-100000000 -- true", 2, "100000000"),
        (String::new(), "submit --gang 100001 -- true", 2, "at most 100000 members"),
        (fill((48 << 20) + 1, "line"), "submit --each-line input -- true", 2, "limit of 48 MiB"),
        (
            "head -c 102401 /dev/zero | tr '\\0' x > input".into(),
            "submit --each-line input -- true",
            2,
            "at most 102400 bytes",
        ),
        (directives(101, "--after '$(seq -s, 1000)'"), "submit input", 2, "at most 100000 jobs"),
        (
            String::new(),
            &format!("submit --name {long}{} -- true", &long[..25]),
            2,
            "at most 1024 bytes",
        ),
        (directives(65, "--resource r&=1"), "submit input", 2, "at most 64 kinds"),
        (chain(1001), "submit --file input", 2, "1 to 1000 jobs"),
        (
            "mkdir -p big; truncate -s 513M big/file".into(),
            "submit --send big -- true",
            2,
            "limit of 512 MiB",
        ),
        (depth(33), "config check input", 2, "1 to 32 words"),
        (
            "seq 257 | sed 's/.*/[members.m&]/' > input".into(),
            "config check input",
            2,
            "at most 256",
        ),
        (stages(257), "reserve --file input", 2, "256"),
        (String::new(), "reserve --count 100001 --duration 1s --by +9d", 2, "100000"),
        (String::new(), "reserve --duration 1s --by +401d", 2, "400"),
        (String::new(), "reserve --duration 1s --by +5m --every 9m", 2, "at least 10m"),
        (String::new(), "agent --gpus 65", 2, "64"),
    ] {
        refused(&rota, &prepare, command, code, saying);
    }
    assert_eq!(rota.json("jobs --all"), serde_json::json!([]));

    // At the limit, each is taken.
    rota.ok(&format!("{} ; rota config check input", depth(32)));
    rota.ok(&format!("{} ; rota reserve --file input", stages(256)));
    rota.ok(&format!("{} ; rota submit --hold --file input", chain(1000)));
    rota.ok(&format!(
        "{} || true; rota run input; rota submit --hold --array 1-100000000 -- true",
        fill(4 << 20, "#")
    ));
}

#[test]
fn one_users_connections_are_limited_and_others_are_served() {
    let rota = Rota::listening("", "connections_per_user = 3");
    rota.ok("for user in ann bob; do ROTA_HOME=$user rota login $(rota invite --user $user); done");
    let followers = [(); 3].map(|()| {
        rota.background("export ROTA_HOME=ann; until rota events -f >/dev/null 2>&1; do :; done")
    });
    until(|| rota.run("ROTA_HOME=ann rota status").stderr.contains("ann has 3 connections open"));
    rota.ok("ROTA_HOME=bob rota status");
    drop(followers);
    rota.kill_all(|environment| environment.contains("ROTA_HOME=ann"));
    until(|| rota.run("ROTA_HOME=ann rota status").code == 0);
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
    assert!(answer.contains("8 MiB") && answer.ends_with("400"), "{answer}");
}
