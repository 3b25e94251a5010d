//! One list of what users do, which must go the same way on a cluster and through a router.

use crate::federation::Federation;
use crate::slurm::SLURM;
use crate::support::{AWAIT_GO, Rota};

/// Lines of shell, and what each prints. `$NODE` is a node as `rota nodes` names it, `$WAITS` is a
/// command that runs until the file `go` is there, and `await` repeats a command until it succeeds.
const ERRANDS: [(&str, &str); 24] = [
    ("echo in | rota run -- cat", "in"),
    ("rota run -- sh -c 'exit 7' || echo $?", "7"),
    ("printf 'a\\nb\\n' | rota run --each-line - -- echo {} | sort | xargs", "a b"),
    ("printf 'x,y\\n1,2\\n' >sheet.csv; rota run --each-row sheet.csv -- echo {y}", "2"),
    ("rota run --gang 2 -- printenv RANK | sort | xargs", "0 1"),
    (
        "rota run --time 200ms -- sleep 60 || rota job last --json | grep -c '^  \"reason\": \"time-limit'",
        "1",
    ),
    ("rota run --require node=$NODE -- echo there", "there"),
    ("rota submit --prefer $NODE --dry-run -- echo taken | grep -c 'echo taken'", "1"),
    ("mkdir -p sent; echo sent >sent/f; rota run --send sent -- cat f", "sent"),
    ("rota run --time 5s --deadline +1h -- echo early", "early"),
    (
        "a=$(rota submit --hold -- true); b=$(rota submit --after $a -- echo b); rota release $a; rota wait $b; rota logs $b",
        "b",
    ),
    (
        "j=$(rota submit --hold -- true); rota update $j --name new; rota jobs --name new | grep -c new; rota cancel --name new >&2",
        "1",
    ),
    (
        "j=$(rota submit --time 1m -- sh -c \"$WAITS\"); await rota exec $j -- true; rota update $j --time 1h; touch go; rota wait $j; rota job $j --json | grep -c 3600",
        "1",
    ),
    (
        "rota run --array 1-4 -- sh -c '[ $ROTA_TASK_ID != 3 -o -e fixed ]' || touch fixed; rota retry last >&2; rota wait last; rota tasks last --json | grep -c '\"attempt\": 2'",
        "1",
    ),
    (
        "rota run --array 1-2 -- sh -c 'echo why >&2; false' 2>/dev/null || rota logs last --failed --stderr | xargs",
        "why why",
    ),
    (
        "j=$(rota submit -- sh -c \"$WAITS\"); await rota exec $j -- true; rota top | grep -c '^ *'$j; rota cancel $j; rota wait $j || echo $?",
        "1\n1",
    ),
    (
        "printf 'jobs.a.command = \"echo 1 >made\"\\njobs.b = { command = \"cat made\", after = \"a\" }' >p.toml; rota submit --file p.toml >&2; rota wait last; rota logs last",
        "1",
    ),
    (
        "r=$(rota reserve --cpus 1 --duration 1m --by +1h); rota reservations | grep -c planned; rota reservation cancel $r",
        "1",
    ),
    ("rota pools | grep -c default", "1"),
    (
        "rota node drain $NODE; await sh -c 'rota nodes | grep -q drain'; rota node resume $NODE; rota node show $NODE | grep -ci containment",
        "1",
    ),
    ("srun -n2 -l printenv SLURM_PROCID | sort | xargs", "0: 0 1: 1"),
    ("sbatch -Q --wait -n2 -o out --wrap 'srun echo step'; cat out | xargs", "step step"),
    (
        "j=$(sbatch --parsable -o /dev/null --wrap 'srun true'); rota wait $j; sacct -nP -j $j -o State | xargs",
        "COMPLETED COMPLETED COMPLETED",
    ),
    ("rota usage --json | grep -c '\"user\"'", "1"),
];

fn run_errands(rota: &Rota) {
    let node = rota.rows("nodes")[0]["name"].to_string();
    let setup = format!(
        "{SLURM}; rm -f go; umask 0; NODE={node} WAITS='{AWAIT_GO}'
         await() {{ for _ in $(seq 600); do \"$@\" 2>/dev/null && return; sleep 0.1; done; false; }}"
    );
    let mut faults = Vec::new();
    for (line, expected) in ERRANDS {
        let ran = rota.run(&format!("set -eo pipefail; {setup}; {line}"));
        if ran.code != 0 || ran.stdout.trim() != expected {
            faults.push(format!("{line}\n{}{}", ran.stdout, ran.stderr));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn on_a_cluster() {
    run_errands(&Rota::up("--cpus 2", ""));
}

#[test]
fn through_a_router() {
    let federation = Federation::start(&[("a", ""), ("b", "")], "");
    federation.until_all_up();
    federation.rota.until_ok("rota nodes | grep -c / | grep 2");
    run_errands(&federation.rota);
}
