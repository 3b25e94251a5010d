//! A federation does what one cluster of the same nodes would. East and west have four CPUs each.

use super::support::Federation;
use crate::support::{AWAIT_GO, free_address, until};

fn east_and_west(east: &str, west: &str, policy: &str) -> Federation {
    let [east, west] = [east, west].map(|options| format!("--cpus 4 {options}"));
    let federation = Federation::start(&[("east", &east), ("west", &west)], policy);
    federation.until_all_up();
    federation
}

/// Fills a member with its own users' tasks, until the file `go` is there.
fn fill(federation: &Federation, member: &str) {
    let task = format!("sh -c 'echo >>{member}.full; {AWAIT_GO}'");
    federation.at(member, &format!("rota submit --array 1-4 -- {task}"));
    federation.rota.until_lines(&format!("{member}.full"), 4);
}

#[test]
fn nothing_waits_at_a_full_or_drained_member_while_another_has_room() {
    let federation = east_and_west("", "", "");
    let rota = &federation.rota;
    let work = "for n in $(seq 20); do rota submit -- sh -c \"echo job $n >>effects\"; done >ids
        rota submit --array 1-40 -- sh -c 'echo task $ROTA_TASK_ID >>effects' >>ids
        rota wait --timeout 60s $(cat ids); sort -u effects | wc -l; wc -l <effects; rm effects";
    fill(&federation, "east");
    assert_eq!(rota.ok(work), "60\n60");
    federation.at("east", "touch go; rota wait 1; rota node drain east1");
    assert_eq!(rota.ok(work), "60\n60");
}

#[test]
fn work_that_has_not_started_moves_to_the_member_that_gains_room() {
    let federation = east_and_west("", "", "");
    let rota = &federation.rota;
    fill(&federation, "east");
    fill(&federation, "west");
    rota.ok("for n in $(seq 10); do rota submit -- sh -c \"echo $n >>effects\"; done");
    rota.ok("rota submit --array 11-30 -- sh -c 'echo $ROTA_TASK_ID >>effects'");
    federation.at("west", "rota cancel 1");
    rota.ok("rota wait --timeout 60s $(seq 11)");
    assert_eq!(rota.ok("sort -n effects"), rota.ok("seq 30"));
    assert_eq!(federation.spread(11, ["east", "west"]), [0, 20]);
}

#[test]
fn routing_by_load_looks_at_every_resource() {
    let federation = east_and_west("--mem 8G", "--mem 4G", "federation.router = 'load'");
    federation.rota.ok(&format!("for n in $(seq 8); do rota submit -- sh -c '{AWAIT_GO}'; done"));
    until(|| federation.rota.json("status")["jobs"]["running"] == 8);
}

#[test]
fn a_job_waits_for_the_only_member_that_could_run_it() {
    let federation = east_and_west("--cpus 8", "--cpus 2", "member_timeout = '1s'");
    let rota = &federation.rota;
    rota.ok(&format!("rota submit --cpus 8 --array 1-3 -- sh -c '{AWAIT_GO}'"));
    rota.until_running("1", 1);
    let manager = federation.manager_of("east");
    rota.ok(&format!("kill -STOP {manager}"));
    federation.until_member("east", "lost");
    until(|| rota.ok("rota why 1").contains("east"));
    assert_eq!(rota.json("job 1")["state"], "pending");
    rota.ok(&format!("kill -CONT {manager}; touch go; rota wait --timeout 60s 1"));
}

#[test]
fn a_deadline_is_booked_where_its_job_can_run_and_starts_early() {
    let federation = east_and_west("", "--label disk=fast", "");
    let rota = &federation.rota;
    rota.ok("timeout 60 rota run --time 10s --deadline +8h -- true");
    fill(&federation, "west");
    let job = "--require disk=fast --time 5s --deadline +20s -- printenv ROTA_NODE";
    assert_eq!(rota.ok(&format!("timeout 60 rota run {job}")), "west1");
    let job = rota.json("job 2");
    assert!(job["finished_at"].as_str() < job["deadline"].as_str(), "{job}");
}

#[test]
fn the_routers_limits_bind_across_members_and_other_keys_are_refused() {
    let federation = east_and_west("", "", "pools.default.max = { cpus = 2 }");
    let rota = &federation.rota;
    let task = "mkdir $ROTA_TASK_ID.runs; ls -d *.runs | wc -l >>counts; sleep 0.2; rmdir $ROTA_TASK_ID.runs";
    rota.ok(&format!("rota run --array 1-12 -- sh -c '{task}'"));
    assert_eq!(rota.ok("sort -n counts | tail -n 1"), "2");
    federation.configure("pools.default.min = { cpus = 2 }");
    rota.fails("rota config reload", 2, "pools.default.min has no effect at a router");
}

#[test]
fn members_keep_results_until_their_router_is_back() {
    let mut federation = east_and_west("", "", "");
    federation.rota.ok("sed -i '1i keep_jobs = \"100ms\"' member.toml");
    let task = format!("sh -c '{AWAIT_GO}; echo $ROTA_TASK_ID >>effects'");
    federation.rota.ok(&format!("rota submit --array 1-8 -- {task}"));
    federation.rota.until_running("1", 8);
    federation.router = None;
    federation.rota.write("go", "");
    federation.rota.until_lines("effects", 8);
    for member in ["east", "west"] {
        // A job of the member's own that ended later has been forgotten.
        let own = federation.at(member, "rota config reload >&2; rota submit --cpus 4 -- true");
        federation.rota.until_ok(&format!("! ROTA_HOME={member} rota job {own}"));
    }
    federation.restart();
    federation.rota.ok("rota wait --timeout 60s 1");
    assert_eq!(federation.rota.ok("sort -n effects"), federation.rota.ok("seq 8"));
}

/// Starts the cluster `west`, and gives the line that makes it a member.
fn start_west(federation: &Federation) -> String {
    let up =
        format!("rota up --detach --config member.toml --name west1 --listen {}", free_address());
    let ticket = federation.at("west", &format!("{up}; rota invite --router-for daemon"));
    format!("members.west.ticket = '{ticket}'\n")
}

#[test]
fn members_are_added_and_dropped_without_a_restart() {
    let mut federation = Federation::start(&[("east", "")], "");
    let west = start_west(&federation);
    federation.configure(&west);
    federation.rota.ok("rota config reload");
    federation.until_member("west", "up");
    let on_west = "rota run --require node=west/west1 -- printenv ROTA_NODE";
    federation.rota.until_ok("rota nodes | grep west/west1");
    assert_eq!(federation.rota.ok(on_west), "west1");

    federation.members = west;
    federation.configure("");
    federation.rota.ok("rota config reload; rota run --array 1-20 -- true");
    assert_eq!(federation.spread(2, ["east", "west"]), [0, 20]);
}

#[test]
fn a_framework_moves_when_one_member_replaces_another() {
    let mut federation = Federation::start(&[("east", "")], "");
    federation.rota.ok("cp $(which word_count) count; mkfifo -m 666 slow; echo word > text");
    // The map at east waits on the FIFO for ever. Only one that starts later reads the text.
    let mut count = federation.rota.background("umask 0; exec ./count slow >counts 2>complaints");
    until(|| federation.rota.has_process("--map slow"));
    federation.members = start_west(&federation);
    federation.configure("");

    let rota = &federation.rota;
    rota.ok("chmod 644 text; mv text slow; rota config reload");
    assert_eq!(count.code(), 0, "{}", rota.read("complaints"));
    assert!(rota.read("complaints").contains("asking again"));
    assert_eq!(rota.read("counts"), "1 word\n");
}
