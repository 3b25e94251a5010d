//! Jobs, sessions and schedules through a router.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::support::Federation;
use crate::mail::{install_sendmail, mail_command, message};
use crate::support::{AWAIT_GO, free_address, until};

#[test]
fn an_array_is_spread_by_weight_and_outlives_a_member_and_the_router() {
    let policy = "member_timeout = '2s'\nfederation.weights = { a = 3, b = 2, c = 1 }";
    let listen = format!("--listen {}", free_address());
    let mut federation = Federation::start(&[("a", ""), ("b", &listen), ("c", "")], policy);
    federation.until_all_up();
    let rota = &federation.rota;
    let show = "sh -c 'echo $ROTA_JOB_ID $ROTA_TASK_ID {}'";
    let printed = rota.ok(&format!("seq 1000 1119 | rota run --each-line - -- {show} | sort -k2n"));
    assert_eq!(printed, rota.ok("seq 0 119 | awk '{print 1, $1, 1000 + $1}'"));
    assert_eq!(federation.spread(1, ["a", "b", "c"]), [60, 40, 20]);

    rota.ok(&format!(
        "rota submit --array 1-200 -- sh -c '{AWAIT_GO}; echo $ROTA_TASK_ID >> effects'"
    ));
    rota.until_running("2", 6);
    assert!(rota.ok("rota why 2").contains("at member"));
    // Member b dies with its tasks, and the router is restarted while the work goes on.
    let home = format!("ROTA_HOME={}\0", rota.path("b").display());
    rota.kill_all(|environment| {
        environment.contains(&home) || environment.contains("ROTA_NODE=b1")
    });
    rota.write("go", "");
    rota.until_lines("effects", 20);
    federation.restart();
    let rota = &federation.rota;
    rota.ok("rota wait 2");
    assert_eq!(rota.ok("sort -n effects"), rota.ok("seq 200"));
    assert_eq!(federation.spread(2, ["a", "b", "c"]), [150, 0, 50]);
    assert_eq!(rota.json("members")[1]["state"], "lost");
    rota.fails("rota logs 1", 1, "member b, which is lost");

    // What it was given is cancelled when it returns.
    rota.ok(&format!("ROTA_HOME=b rota up --detach --name b1 --cpus 0.1 {listen}"));
    until(|| rota.ok("ROTA_HOME=b rota jobs --json") == "[]");
    assert_eq!(rota.read("effects").lines().count(), 200);
}

#[test]
fn the_ordinary_commands_work_through_a_router() {
    let federation = Federation::start(&[("a", ""), ("b", "")], "federation.router = 'locality'");
    federation.until_all_up();
    let rota = &federation.rota;
    assert_eq!(rota.ok("echo in | rota run --prefer b1 -- sh -c 'cat; echo $ROTA_NODE'"), "in\nb1");
    assert_eq!(rota.json("nodes")[1]["name"], "b/b1");
    rota.fails("rota run -- sh -c 'exit 7'", 7, "");
    rota.fails("rota run --cpus 64 -- true", 1, "member b: ");

    rota.ok(&format!("rota submit --gang 2 --prefer a/a1 -- sh -c 'echo up; {AWAIT_GO}'"));
    rota.ok("rota submit --after 4 --hold -- true");
    rota.ok("rota submit --after 4 --array 1-1000000 -- true");
    rota.until_running("4", 2);
    assert_eq!(rota.ok("rota exec 4.1 -- sh -c 'echo $ROTA_NODE'"), "a1");
    until(|| rota.ok("rota logs 4") == "up\nup");
    assert_eq!(rota.json("why 6")["reason"], "dependency");
    rota.ok("rota cancel 6; touch go; rota wait 4; rota release 5; rota wait 5");
    rota.ok("rota submit --array 1-50 -- sleep 600");
    rota.until_running("7", 4);
    rota.fails("rota cancel 7; rota wait 7", 1, "was cancelled");
    assert_eq!(rota.ok("ROTA_HOME=a rota jobs --json; ROTA_HOME=b rota jobs --json"), "[]\n[]");

    // Each member has room for one of these.
    let reserve = "rota reserve --cpus 2 --duration 1h --by +61m";
    let first = rota.ok(reserve);
    rota.ok(reserve);
    rota.fails(reserve, 1, "capacity");
    assert_eq!(rota.rows("reservations").len(), 2);
    rota.ok(&format!(
        "rota reservation cancel {first}; rota run --time 1m --deadline +70s -- true"
    ));

    federation.configure("federation.weights = { a = 0 }");
    rota.fails("rota config reload", 2, "some member must have a weight");
    assert_eq!(rota.json("config show")["federation"]["router"], "locality");
    assert!(!rota.ok("rota config show").contains("rota1_"));
    rota.ok("ROTA_HOME=stranger rota login $(ROTA_HOME=router rota invite --user bin)");
    rota.fails("ROTA_HOME=stranger rota run -- true", 1, "may not act for bin");
}

#[test]
fn a_router_and_a_manager_refuse_each_others_store() {
    let mut federation = Federation::start(&[("a", "")], "");
    federation.rota.fails("rota invite --agent", 1, "a router has no nodes");
    federation.router = None;
    let rota = &federation.rota;
    rota.fails("ROTA_HOME=router rota manager", 1, "run `rota router`");
    rota.fails(
        "export ROTA_HOME=a; rota down; rota router --config router.toml",
        1,
        "run `rota manager`",
    );
}

#[test]
fn a_session_gets_grants_from_every_member_and_keeps_them_through_a_restart() {
    let mut federation =
        Federation::start(&[("a", ""), ("b", "")], "federation.headroom_alpha = 0");
    federation.until_all_up();
    let rota = &federation.rota;
    rota.ok("cp $(which word_count) count; mkfifo -m 666 slow");
    rota.ok("for n in 1 2 3 4; do echo common rare$n > $n.txt; done");
    let mut count = rota.background("umask 0; exec ./count b1:slow ?.txt >counts 2>complaints");
    until(|| rota.has_process("--map slow"));
    federation.restart();
    let rota = &federation.rota;
    rota.ok("echo common > slow");
    assert_eq!(count.code(), 0, "{}", rota.read("complaints"));
    assert_eq!(rota.read("counts"), "5 common\n1 rare1\n1 rare2\n1 rare3\n1 rare4\n");
    for home in ["a", "b", "home"] {
        let jobs: Value =
            rota.ok(&format!("ROTA_HOME={home} rota jobs --all --json")).parse().unwrap();
        assert_eq!(jobs[0]["state"], "succeeded", "{home}");
        assert_eq!(jobs[1], Value::Null, "{home}");
    }
}

#[test]
fn a_submit_whose_reply_is_lost_makes_one_job() {
    let member = free_address();
    let proxy = Proxy::start(member.clone());
    let options = format!("--listen {member} --advertise {}", proxy.address);
    let federation = Federation::start(&[("a", &options)], "");
    let rota = &federation.rota;
    rota.ok("rota run -- true");
    proxy.lose_replies_on_open_connections();
    rota.ok("rota run -- sh -c 'echo once >> effects'");
    assert_eq!(rota.read("effects"), "once\n");
    assert_eq!(rota.ok("ROTA_HOME=a rota jobs --all | wc -l"), "3");
}

/// Passes TCP connections on to one address, and can be told to lose what comes back.
struct Proxy {
    address: SocketAddr,
    /// A connection gets its replies only while this is what it was when the connection opened.
    generation: Arc<AtomicUsize>,
}

impl Proxy {
    fn start(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), generation: Arc::default() };
        let generation = proxy.generation.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(&target) {
                    relay(near, far, generation.clone());
                }
            }
        });
        proxy
    }

    fn lose_replies_on_open_connections(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }
}

fn relay(mut near: TcpStream, mut far: TcpStream, generation: Arc<AtomicUsize>) {
    let own_generation = generation.load(Ordering::Relaxed);
    let mut requests = near.try_clone().unwrap();
    let mut onward = far.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut requests, &mut onward));
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = far.read(&mut buffer) {
            if generation.load(Ordering::Relaxed) == own_generation {
                // The near end may have hung up.
                _ = near.write_all(&buffer[..count]);
            }
        }
    });
}

#[test]
#[ignore = "needs curl"]
fn schedules_mail_commands_and_usage_work_at_a_router_and_over_rest() {
    let mut federation = Federation::start(&[("a", ""), ("b", "")], "");
    let http = free_address();
    install_sendmail(&federation.rota);
    federation.configure(&format!("keep_jobs = '20s'\n{}", mail_command(&federation.rota)));
    federation.options = format!("--http {http}");
    federation.restart();
    federation.until_all_up();
    let rota = &federation.rota;
    let token = rota.ok("rota token");
    let rest = |method: &str, path: &str, body: &str| -> Value {
        let curl = format!("curl --silent --noproxy '*' -H 'Authorization: Bearer {token}'");
        let url = format!("'http://{http}/api/v1{path}'");
        rota.ok(&format!("{curl} -H 'Idempotency-Key: k' -X {method} {body} {url}"))
            .parse()
            .unwrap()
    };

    let job = |name: &str, line: &str| json!({ "name": name, "command": ["/bin/sh", "-c", line], "chdir": rota.path(""), "mail": ["lab"] });
    let mut second = job("second", "echo no input >&2; exit 4");
    second["array"] = json!("1-4");
    second["notify"] = json!("echo $ROTA_JOB_ID $ROTA_JOB_NAME $ROTA_EXIT_CODE > told");
    let jobs = json!([{ "job": job("first", "true") }, { "job": second, "after": ["first"] }]);
    rota.write("body", json!({ "name": "night", "cron": "0 1 1 1 *", "jobs": jobs }).to_string());
    assert_eq!(rest("POST", "/schedules", "-d @body")["id"], 1);
    assert_eq!(rest("POST", "/schedules/1/pause", "")["next_runs"], json!([]));
    for _ in 0..2 {
        assert_eq!(rest("POST", "/schedules/1/run", "")["jobs"], json!([1, 2]));
    }
    let mail = message(rota, 0);
    assert!(
        mail.contains("night failed at second (job 2): 4 of 4 tasks")
            && mail.contains("| no input"),
        "{mail}"
    );
    assert_eq!(rota.until_lines("told", 1), ["2 second 4"]);
    assert_eq!(rest("GET", "/schedules/1", ""), rota.json("schedule show 1"));
    assert_eq!(rest("POST", "/schedules/1/resume", "")["paused"], false);
    assert_eq!(rest("GET", "/schedules", "")[0]["runs"][0]["by_hand"], true);
    assert_eq!(rest("DELETE", "/schedules/1", "")["name"], "night");
    assert_eq!(rest("GET", "/schedules/1", "")["code"], "not-found");

    // Five tasks and one command; and then a framework's grants.
    let tasks = || rest("GET", "/usage?by=month,user", "")[0]["tasks"].as_u64().unwrap();
    until(|| rota.run("rota job 3").code == 1);
    assert_eq!(tasks(), 6);
    rota.ok("echo some words > text; cp $(which word_count) count; umask 0; ./count text");
    until(|| tasks() > 6);
    assert_eq!(rota.json("usage --by user")[0]["user"], "daemon");
    assert_eq!(rota.ok("ls mail"), "0");
}
