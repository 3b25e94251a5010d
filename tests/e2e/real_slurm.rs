//! The same scenarios on a real Slurm and on Rota. `ROTA_SCENARIO=TEXT` picks those with that in their name.

use std::fs;

use crate::support::Rota;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SCENARIOS: &str = include_str!("../slurm/scenarios.txt");
const MANUAL: &str = include_str!("../../docs/slurm.md");
/// Gives the real Slurm the features and the account that the scenarios count on.
const SLURM_SETUP: &str = "
    scontrol update NodeName=n1 AvailableFeatures=fast ActiveFeatures=fast
    scontrol update NodeName=n2 AvailableFeatures=wide ActiveFeatures=wide
    sacctmgr -iQ add account lab
    sacctmgr -iQ add user root account=lab";

/// See the top of `tests/slurm/scenarios.txt`.
struct Scenario {
    name: &'static str,
    /// Where it is written, and where its results are.
    file: String,
    /// What the manual says of it, if it differs.
    difference: Option<&'static str>,
    script: &'static str,
}

fn scenarios() -> Vec<Scenario> {
    let read = |(number, text): (usize, &'static str)| {
        let (heading, script) = text.split_once('\n').unwrap();
        let notes: Vec<_> = heading.split(" | ").collect();
        let file = format!("{number:03}{}", if notes.contains(&"alone") { ".alone" } else { "" });
        let difference = notes.iter().find_map(|note| note.strip_prefix("differs: "));
        Scenario { name: notes[0], file, difference, script }
    };
    SCENARIOS.split("\n## ").skip(1).enumerate().map(read).collect()
}

#[test]
fn the_manual_lists_every_difference() {
    let (_, differences) = MANUAL.split_once("## What differs").unwrap();
    let differences = differences.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in scenarios().iter().filter_map(|scenario| scenario.difference) {
        assert!(differences.contains(text), "docs/slurm.md does not say {text:?}");
    }
}

#[test]
#[ignore = "needs root, and Debian's Slurm with slurmdbd and mariadb-server"]
fn scripts_see_the_same_as_on_a_real_slurm() {
    let rota = Rota::new();
    let chosen = std::env::var("ROTA_SCENARIO").unwrap_or_default();
    let mut scenarios = scenarios();
    scenarios.retain(|scenario| scenario.name.contains(&chosen));
    fs::create_dir(rota.path("scenarios")).unwrap();
    for scenario in &scenarios {
        rota.write(&format!("scenarios/{}", scenario.file), scenario.script);
    }

    let run = format!("{ROOT}/tests/slurm/run.sh scenarios");
    let mut slurm = rota.background(&format!(
        "exec {ROOT}/scripts/with-slurm --nodes 3 --cpus 32 --gpus 2 --accounting \
         --conf 'PartitionName=other Nodes=ALL' bash -ec '{SLURM_SETUP}; {run} on-slurm'"
    ));
    let size = "--cpus 32 --gpus 2 --mem 8000M";
    rota.write("rota.toml", "[pools.other]");
    let address = crate::support::free_address();
    rota.ok(&format!(
        "rota up --detach --config rota.toml --listen {address} --name n1 {size} --label fast=true"
    ));
    let _agents = [rota.join("n2", &format!("{size} --label wide=true")), rota.join("n3", size)];
    rota.ok(&format!(
        "rota slurm install links; SLURM_CONF=/dev/null PATH=$PWD/links:$PATH {run} on-rota"
    ));
    assert!(slurm.0.wait().unwrap().success());

    let faults: Vec<_> = scenarios.iter().filter_map(|scenario| fault(&rota, scenario)).collect();
    assert!(
        faults.is_empty(),
        "{}\n{} of {} scenarios",
        faults.join("\n"),
        faults.len(),
        scenarios.len()
    );
}

/// A report of what the scenario printed, unless that is as it should be.
fn fault(rota: &Rota, Scenario { name, file, difference, .. }: &Scenario) -> Option<String> {
    let [on_slurm, on_rota] =
        ["on-slurm", "on-rota"].map(|side| rota.read(&format!("{side}/{file}")));
    let has_run = |output: &String| !output.trim().is_empty() && !output.contains("GAVE UP");
    if has_run(&on_slurm) && has_run(&on_rota) && (on_slurm != on_rota) == difference.is_some() {
        return None;
    }
    let errors = rota.ok(&format!("cat on-*/{file}.errors"));
    Some(format!("## {name}\n--- Slurm\n{on_slurm}--- Rota\n{on_rota}--- stderr\n{errors}\n"))
}
