//! `rota what-if` and `rota simulate`, on inputs whose right answers are known.

use serde_json::{Value, json};

use crate::support::{Rota, SHARED};

/// The case is saved as an editor on Windows would save it.
#[track_caller]
fn check(rota: &Rota, question: &str, case: &Value) {
    rota.write("case.json", format!("\u{feff}{case:#}").replace('\n', "\r\n"));
    let answer = rota.json(&format!("what-if {question} case.json"));
    assert_eq!(answer, case["expect"], "{}", case["name"]);
}

fn cpus(cpus: u64) -> Value {
    json!({"cpus": cpus, "memory_mib": 0})
}

fn block(start_ms: i64, end_ms: i64, cpus: u64) -> Value {
    json!({"start_ms": start_ms, "end_ms": end_ms, "cpus": cpus, "memory_mib": 0})
}

#[test]
fn each_question_gets_its_answer() {
    let rota = Rota::new();
    let shares = json!({
        "total": cpus(12),
        "pools": [
            {"name": "a", "weight": 2},
            {"name": "a.x", "demand": cpus(50), "max": {"cpus": 3}},
            {"name": "a.y", "demand": cpus(50)},
            {"name": "b", "demand": cpus(50)},
        ],
        "expect": {"a": cpus(8), "a.x": cpus(3), "a.y": cpus(5), "b": cpus(4)},
    });
    check(&rota, "shares", &shares);

    let stages = json!([{"cpus": 3, "count": 1, "duration_ms": 2500}]);
    let request = json!({"deadline_ms": 9000, "stages": stages});
    let reservation = json!({
        "capacity": cpus(4),
        "agent": "greedy-early",
        "existing": [block(1000, 1500, 2)],
        "request": request,
        "expect": {"accepted": true, "allocation": [block(2000, 5000, 3)]},
    });
    check(&rota, "reservation", &reservation);

    let replan = json!({
        "capacity": cpus(4),
        "reservations": [
            {"id": "old", "allocation": [block(0, 3000, 3)]},
            {"id": "new", "allocation": [block(0, 3000, 3)], "request": request},
        ],
        "expect": {"kept": ["old"], "moved": {"new": [block(6000, 9000, 3)]}, "dropped": []},
    });
    check(&rota, "replan", &replan);

    let capacity = json!({
        "nodes": [],
        "min_alloc_mib": 1,
        "max_alloc_mib": 1,
        "task_mib": 1,
        "expect": {"error": "no_nodes"},
    });
    check(&rota, "capacity", &capacity);

    let too_many_repeats = json!({
        "capacity": cpus(4),
        "existing": [block(0, 1 << 40, 1)],
        "request": {"period_ms": 9000, "deadline_ms": 9000, "stages": stages},
    });
    rota.write("case.json", too_many_repeats.to_string());
    rota.fails("rota what-if reservation case.json", 2, "use a longer period");

    rota.write("nodes.csv", "name,cpus,memory_mib\na,4,10000\n");
    let analysis = rota.json("analyze --java-opts '-server -Xmx3g' --nodes nodes.csv");
    assert_eq!(analysis["placeable_tasks"], 3);
    assert_eq!(analysis["binding_resource"], "memory");
    assert_eq!(analysis["java_opts"], "-server -Xmx3333m");
}

/// Asks may come in any order, and leftovers may be rounded in more than one way.
#[track_caller]
fn check_split(rota: &Rota, case: &Value) {
    rota.write("case.json", case.to_string());
    let answer = rota.json("what-if split case.json");
    let name = &case["name"];
    if let Some(error) = case.get("expect_error") {
        assert_eq!(answer, json!({ "error": error }), "{name}");
    } else if let Some(parts) = case.get("expect") {
        assert_eq!(sorted_asks(&answer), sorted_asks(parts), "{name}");
    } else {
        let mut total = 0;
        for (member, bounds) in case["expect_bounds"].as_object().unwrap() {
            let own = sorted_asks(&answer).into_iter().filter(|(owner, _)| owner == member);
            let count: u64 = own.map(|(_, ask)| ask["count"].as_u64().unwrap()).sum();
            let allowed = bounds[0].as_u64().unwrap()..=bounds[1].as_u64().unwrap();
            assert!(allowed.contains(&count), "{name}");
            total += count;
        }
        assert_eq!(case["expect_total"], total, "{name}");
    }
}

/// Every ask of a split, with the member that got it.
fn sorted_asks(parts: &Value) -> Vec<(String, Value)> {
    let mut asks = Vec::new();
    for (member, part) in parts.as_object().unwrap() {
        for ask in part.as_array().unwrap() {
            asks.push((member.clone(), ask.clone()));
        }
    }
    asks.sort_by_key(|ask| format!("{ask:?}"));
    asks
}

#[test]
fn a_split_follows_nodes_and_refuses_a_bad_policy() {
    let rota = Rota::new();
    let ask = |place, count| json!({"id": 4, "place": place, "count": count});
    let mut case = json!({
        "members": [
            {"id": "east", "weight": 1, "nodes": {"e1": "top"}},
            {"id": "west", "weight": 5, "nodes": {"w1": "top"}},
        ],
        "home": "west",
        "asks": [ask("e1", 3), ask("top", 3), ask("*", 6)],
        "expect": {"east": [ask("*", 6), ask("e1", 3), ask("top", 3)]},
    });
    check_split(&rota, &case);
    case["headroom_alpha"] = json!(1.5);
    case["expect_error"] = json!("bad_policy");
    check_split(&rota, &case);
}

#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn the_shared_cases_pass() {
    let rota = Rota::new();
    for (question, file) in [
        ("shares", "shares"),
        ("reservation", "reservations"),
        ("replan", "replanner"),
        ("capacity", "capacity"),
    ] {
        for case in shared_cases(file) {
            check(&rota, question, &case);
        }
    }
    for case in shared_cases("federation") {
        check_split(&rota, &case);
    }
}

fn shared_cases(file: &str) -> Vec<Value> {
    let bytes = std::fs::read(format!("{SHARED}/cases/{file}.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&bytes).unwrap();
    assert!(!cases.is_empty());
    cases
}

#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn the_published_replays_are_matched() {
    let trace = format!("{SHARED}/traces/swf/KTH-SP2.swf");
    let runs = Rota::new().rows(&format!("simulate {trace} --policy fcfs,easy"));
    let [fcfs, easy] = &runs[..] else { panic!("there are not two runs: {runs:?}") };
    let slowdown = |run: &Value| run["mean_bounded_slowdown"].as_f64().unwrap();
    let is_close = |found: f64, published: f64| (found / published - 1.0).abs() < 0.005;
    assert!(is_close(slowdown(fcfs), 6814.97), "{fcfs}");
    assert!(is_close(slowdown(easy), 92.58), "{easy}");
    assert_eq!(fcfs["jobs"], 28_481);
    assert_eq!(fcfs["skipped"], 8);
    assert_eq!(fcfs["cut_tasks"], 475);
}

/// EASY's figures are those of an independent replay, in `shared/traces/SOURCES.md`.
#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn the_default_policy_beats_easy_on_four_sites_logs() {
    let logs = [
        ("KTH-SP2.swf", 92.58, 6837.0, 262_194.0),
        ("CTC-SP2-1996-3.1-cln.swf.gz", 48.83, 13_942.0, 303_954.0),
        ("SDSC-BLUE-2000-4.2-cln.swf.gz", 37.41, 7870.0, 428_774.0),
        ("RICC-2010-2.swf.gz", 207.34, 22_183.0, 445_901.0),
    ];
    let mut product = 1.0;
    for (log, slowdown, mean_wait_s, max_wait_s) in logs {
        let run = Rota::new().json(&format!("simulate {SHARED}/traces/swf/{log}"));
        let figure = |name: &str| run[name].as_f64().unwrap();
        assert!(figure("mean_wait_s") <= mean_wait_s, "{log}: {run}");
        assert!(figure("max_wait_s") <= 1.5 * max_wait_s, "{log}: {run}");
        product *= figure("mean_bounded_slowdown") / slowdown;
    }
    let geometric_mean = product.powf(1.0 / logs.len() as f64);
    assert!(geometric_mean <= 0.40, "the slowdown is {geometric_mean} of EASY's");
}
