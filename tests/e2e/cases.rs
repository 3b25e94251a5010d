//! `rota what-if` and `rota simulate`, on inputs whose right answers are known.

use serde_json::{Value, json};

use crate::support::Rota;

const SHARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared");

fn check(rota: &Rota, question: &str, case: &Value) {
    rota.write("case.json", format!("\u{feff}{case:#}").replace('\n', "\r\n"));
    assert_eq!(
        rota.json(&format!("what-if {question} case.json")),
        case["expect"],
        "{}",
        case["name"]
    );
}

#[test]
fn each_question_gets_its_answer() {
    let (rota, cpus) = (Rota::new(), |cpus| json!({"cpus": cpus, "memory_mib": 0}));
    let block =
        |start, end, cpus| json!({"start_ms": start, "end_ms": end, "cpus": cpus, "memory_mib": 0});
    let request =
        json!({"deadline_ms": 9000, "stages": [{"cpus": 3, "count": 1, "duration_ms": 2500}]});
    check(
        &rota,
        "shares",
        &json!({
            "total": cpus(12),
            "pools": [{"name": "a", "weight": 2}, {"name": "a.x", "demand": cpus(50), "max": {"cpus": 3}}, {"name": "a.y", "demand": cpus(50)}, {"name": "b", "demand": cpus(50)}],
            "expect": {"a": cpus(8), "a.x": cpus(3), "a.y": cpus(5), "b": cpus(4)},
        }),
    );
    check(
        &rota,
        "reservation",
        &json!({
            "capacity": cpus(4), "agent": "greedy-early", "existing": [block(1000, 1500, 2)], "request": request,
            "expect": {"accepted": true, "allocation": [block(2000, 5000, 3)]},
        }),
    );
    check(
        &rota,
        "replan",
        &json!({
            "capacity": cpus(4),
            "reservations": [{"id": "old", "allocation": [block(0, 3000, 3)]}, {"id": "new", "allocation": [block(0, 3000, 3)], "request": request}],
            "expect": {"kept": ["old"], "moved": {"new": [block(6000, 9000, 3)]}, "dropped": []},
        }),
    );
    check(
        &rota,
        "capacity",
        &json!({"nodes": [], "min_alloc_mib": 1, "max_alloc_mib": 1, "task_mib": 1, "expect": {"error": "no_nodes"}}),
    );

    let often = json!({"capacity": cpus(4), "existing": [block(0, 1_i64 << 40, 1)], "request": {"period_ms": 9000, "deadline_ms": 9000, "stages": request["stages"]}});
    rota.write("case.json", often.to_string());
    rota.fails("rota what-if reservation case.json", 2, "use a longer period");
    rota.write("nodes.csv", "name,cpus,memory_mib\na,4,10000\n");
    let analysis = rota.json("analyze --java-opts '-server -Xmx3g' --nodes nodes.csv");
    assert_eq!(
        [&analysis["placeable_tasks"], &analysis["binding_resource"], &analysis["java_opts"]],
        [&json!(3), &json!("memory"), &json!("-server -Xmx3333m")]
    );
}

/// Asks may come in any order, and leftovers may be rounded in more than one way.
fn check_split(rota: &Rota, case: &Value) {
    rota.write("case.json", case.to_string());
    let answer = rota.json("what-if split case.json");
    let asks = |parts: &Value| -> Vec<(String, Value)> {
        let parts = parts.as_object().unwrap().iter();
        let mut asks: Vec<_> = parts
            .flat_map(|(id, part)| {
                part.as_array().unwrap().iter().map(|ask| (id.clone(), ask.clone()))
            })
            .collect();
        asks.sort_by_key(|ask| format!("{ask:?}"));
        asks
    };
    if let Some(error) = case.get("expect_error") {
        assert_eq!(answer, json!({ "error": error }), "{}", case["name"]);
    } else if let Some(parts) = case.get("expect") {
        assert_eq!(asks(&answer), asks(parts), "{}", case["name"]);
    } else {
        let mut total = 0;
        for (member, bounds) in case["expect_bounds"].as_object().unwrap() {
            let own = asks(&answer).into_iter().filter(|(id, _)| id == member);
            let sum: u64 = own.map(|(_, ask)| ask["count"].as_u64().unwrap()).sum();
            assert!(
                (bounds[0].as_u64()..=bounds[1].as_u64()).contains(&Some(sum)),
                "{}",
                case["name"]
            );
            total += sum;
        }
        assert_eq!(case["expect_total"], total, "{}", case["name"]);
    }
}

#[test]
fn a_split_follows_nodes_and_refuses_a_bad_policy() {
    let ask = |place, count| json!({"id": 4, "place": place, "count": count});
    let mut case = json!({
        "members": [{"id": "east", "weight": 1, "nodes": {"e1": "top"}}, {"id": "west", "weight": 5, "nodes": {"w1": "top"}}],
        "home": "west", "asks": [ask("e1", 3), ask("top", 3), ask("*", 6)],
        "expect": {"east": [ask("*", 6), ask("e1", 3), ask("top", 3)]},
    });
    check_split(&Rota::new(), &case);
    (case["headroom_alpha"], case["expect_error"]) = (json!(1.5), json!("bad_policy"));
    check_split(&Rota::new(), &case);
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
        ("split", "federation"),
    ] {
        let cases: Vec<Value> =
            serde_json::from_slice(&std::fs::read(format!("{SHARED}/cases/{file}.json")).unwrap())
                .unwrap();
        assert!(!cases.is_empty());
        for case in &cases {
            if question == "split" {
                check_split(&rota, case)
            } else {
                check(&rota, question, case)
            }
        }
    }
}

#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn the_published_replays_are_matched_and_beaten() {
    let runs = Rota::new()
        .json(&format!("simulate {SHARED}/traces/swf/KTH-SP2.swf --policy fcfs,easy,default"));
    let figure = |run: usize, name: &str| runs[run][name].as_f64().unwrap();
    let slowdown = |run| figure(run, "mean_bounded_slowdown");
    assert!(
        (slowdown(0) / 6814.97 - 1.0).abs() < 0.005 && (slowdown(1) / 92.58 - 1.0).abs() < 0.005,
        "{runs}"
    );
    assert!(
        slowdown(2) <= 50.0 && figure(2, "max_wait_s") <= 1.5 * figure(1, "max_wait_s"),
        "{runs}"
    );
    assert_eq!((figure(0, "jobs"), figure(0, "skipped")), (28_481.0, 8.0));
}
