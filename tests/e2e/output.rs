//! What tasks print, and how it reaches the user.

use crate::support::{AWAIT_GO, Rota};

#[test]
fn output_is_bytes_of_any_size() {
    let rota = Rota::up("", "");
    rota.ok("head -c 30M /dev/urandom > big");
    rota.ok("rota run -- sh -c 'cat big; printf e >&2' 2>err | cmp - big");
    rota.ok("rota logs 1 | cmp - big");
    assert_eq!(rota.read("err"), "e");
    assert_eq!(rota.ok("rota logs 1 --stderr"), "e");
    let keeper = rota.ok(&format!("awk '/RssAnon/ {{ print $2 }}' /proc/{}/status", rota.keeper()));
    assert!(keeper.parse::<u64>().unwrap() < 15_000, "the keeper holds {keeper} KiB");
}

#[test]
fn a_task_that_prints_nothing_leaves_no_file() {
    let rota = Rota::up("", "");
    rota.ok("rota run --array 1-5 -- true; rota run --output none -- echo lost");
    rota.ok("rota run --array 1-2 --output new/%j-%a.log -- sh -c '[ $ROTA_TASK_ID = 1 ] || echo two >&2'");
    assert_eq!(rota.ok("find . -path '*/logs/*' -o -path './new/*' | xargs grep ."), "two");
    assert_eq!(rota.ok("ls new"), "3-2.log");
}

#[test]
fn an_arrays_lines_stay_whole() {
    let rota = Rota::up("--cpus 4", "");
    let line = "rota run --tag --array 1-4 -- sh -c 'printf a; sleep 0.3; printf \"b\\nc\"' | sort | xargs";
    assert_eq!(rota.ok(line), "1: ab 1: c 2: ab 2: c 3: ab 3: c 4: ab 4: c");
}

#[test]
fn logs_follow_a_job_from_before_it_starts() {
    let rota = Rota::up("", "");
    rota.ok(&format!("rota submit --hold -- sh -c 'echo one; {AWAIT_GO}; echo two'"));
    let mut follower = rota.background("exec rota logs 1 -f > seen");
    rota.ok("rota release 1");
    assert_eq!(rota.until_lines("seen", 1), ["one"]);
    rota.ok("touch go");
    assert_eq!(follower.code(), 0);
    assert_eq!(rota.read("seen"), "one\ntwo\n");
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let rota = Rota::up("", "");
    rota.ok(r"rota run --name $'a\e[2J\nb' -- true");
    assert!(rota.ok("rota jobs --all").contains(r"a\u{1b}[2J\nb"));
    assert_eq!(rota.json("job 1")["name"], "a\x1b[2J\nb");
}
