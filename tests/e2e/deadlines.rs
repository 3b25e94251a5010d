//! Deadlines, named reservations and maintenance, on real agents of unequal sizes.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use crate::support::{Background, Rota};

/// Each node's name, CPUs, and further options. The first is the manager's own.
const NODES: [(&str, u64, &str); 3] =
    [("local", 2, ""), ("small", 3, "--label k=a"), ("large", 4, "--resource licence=1")];
/// A task that never ends by itself, and must be killed.
const STUBBORN: &str = "sh -c 'trap \"\" TERM; sleep 600'";

fn unequal_cluster() -> (Rota, Vec<Background>) {
    let rota = Rota::listening(&format!("--cpus {}", NODES[0].1), "");
    let join = |&(name, cpus, options): &(&str, u64, &str)| {
        rota.join(name, &format!("--cpus {cpus} {options}"))
    };
    let agents = NODES[1..].iter().map(join).collect();
    (rota, agents)
}

/// The options of a job with a deadline, and the CPUs of each of its tasks.
fn draw_job(rng: &mut Rng) -> (String, u64) {
    let cpus = rng.u64(1..=3);
    let kinds = [
        "",
        "--array 1-3",
        "--require k=a",
        "--exclude large",
        "--resource licence=1",
        "--gang 2 --per-node 1",
    ];
    let kind = rng.choice(kinds).unwrap();
    (format!("--cpus {cpus} {kind} --time 3s --deadline +{}s", rng.u64(5..16)), cpus)
}

/// The most CPUs that were in use at once on each node, by what the tasks themselves wrote down.
fn busiest(log: &str) -> BTreeMap<&str, i64> {
    let mut changes: Vec<(u64, i64, &str)> = Vec::new();
    for line in log.lines() {
        let [time, cpus, node] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        changes.push((time.parse().unwrap(), cpus.parse().unwrap(), node));
    }
    changes.sort_unstable();
    let mut now = BTreeMap::new();
    let mut most = BTreeMap::new();
    for (_, cpus, node) in changes {
        let used = now.entry(node).or_insert(0);
        *used += cpus;
        let peak = most.entry(node).or_insert(0);
        *peak = (*used).max(*peak);
    }
    most
}

#[test]
fn every_accepted_deadline_is_kept_on_unequal_nodes_that_are_full_of_stubborn_tasks() {
    let (rota, _agents) = unequal_cluster();
    rota.ok("rota submit --no-requeue --time 10m --require node=large -- sleep 600");
    rota.until_running("1", 1);
    rota.ok(&format!("rota submit --array 1-50 -- {STUBBORN}"));
    rota.until_running("2", 8);
    rota.write(
        "task.sh",
        "note() { echo $(date +%s%N) $1 $ROTA_NODE >>log; }; note $1; sleep 0.5; note -$1",
    );
    rota.fails("rota submit --cpus 4 --time 2s --deadline +8s -- true", 1, "cannot be preempted");

    let mut rng = Rng::with_seed(1);
    let mut accepted = Vec::new();
    let mut refused = 0;
    for _ in 0..20 {
        let (options, cpus) = draw_job(&mut rng);
        let submitted = rota.run(&format!("rota submit {options} -- sh task.sh {cpus}"));
        if submitted.code == 0 {
            accepted.push(submitted.stdout.trim().to_owned());
        } else {
            assert!(
                submitted.stderr.contains("cannot be promised")
                    || submitted.stderr.contains("could never run"),
                "{}",
                submitted.stderr
            );
            refused += 1;
        }
    }
    assert!(accepted.len() >= 5 && refused >= 2, "{} accepted, {refused} refused", accepted.len());
    rota.ok(&format!("rota wait {}", accepted.join(" ")));
    for id in accepted {
        let job = rota.json(&format!("job {id}"));
        assert!(job["finished_at"].as_str() <= job["deadline"].as_str(), "{job}");
    }
    let log = rota.read("log");
    let busiest = busiest(&log);
    for (name, cpus, _) in NODES {
        assert!(busiest.get(name).is_none_or(|&most| most <= cpus as i64), "{busiest:?}");
    }
    assert_eq!(rota.json("job 1")["state"], "running");
}

#[test]
fn a_reservation_has_a_name_and_the_nodes_that_it_asks_for() {
    let (rota, _agents) = unequal_cluster();
    let nodes = |options: &str| {
        rota.json(&format!("reserve --duration 1h --by +61m --dry-run {options}"))["nodes"].clone()
    };
    assert_eq!(nodes("--require k=a"), json!(["small"]));
    assert_eq!(nodes("--resource licence=1"), json!(["large"]));
    assert_eq!(nodes("--cpus 3 --exclude small"), json!(["large"]));
    rota.fails(
        "rota reserve --duration 1h --by +2h --require k=b",
        1,
        "no node in service has the labels",
    );
    rota.fails("rota reserve --duration 1h --by +2h --name 12", 2, "would be taken for an id");

    rota.ok("rota reserve --name night --require k=a --cpus 3 --duration 1h --by +2h --agent greedy-early");
    assert_eq!(rota.json("reservation show night")["id"], 1);
    assert_eq!(rota.ok("rota run --reservation night -- printenv ROTA_NODE"), "small");
    rota.ok("rota slurm install bin; bin/sbatch --reservation night --wrap true; rota wait 2");
    assert_eq!(rota.json("job 2")["reservation"], 1);
    rota.fails("rota submit --reservation day -- true", 1, "no live reservation is named \"day\"");
    rota.ok("rota reservation cancel night");
}

#[test]
fn maintenance_keeps_its_nodes_clear() {
    let rota = Rota::up("--cpus 2", "");
    rota.fails(
        "rota maintenance add --nodes typo --from +1h --to +2h",
        2,
        "there is no node \"typo\"",
    );
    rota.ok("rota maintenance add --from +1h --to +2h --reason firmware");
    assert_eq!(rota.json("maintenance list")[0]["name"], "firmware");
    rota.ok("rota submit --no-requeue --time 90m -- true");
    let why = rota.json("why 1");
    assert!(why["message"].as_str().unwrap().contains("would run into maintenance 1"), "{why}");
    assert!(
        why["estimated_start"].as_str() > rota.json("maintenance list")[0]["start"].as_str(),
        "{why}"
    );
    rota.fails("rota submit --time 1h --deadline +90m -- true", 1, "kept clear for maintenance");
    rota.ok("rota maintenance cancel 1; rota wait 1");

    rota.ok(&format!("rota submit --array 1-2 -- {STUBBORN}"));
    rota.until_running("2", 2);
    rota.ok("rota maintenance add --nodes local --from +2s --to +1h");
    rota.until_running("2", 0);
    assert_eq!(rota.json("why 2")["reason"], "reservation");
    rota.ok("rota maintenance cancel 2");
    rota.until_running("2", 2);
}
