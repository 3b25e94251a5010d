#!/usr/bin/env bash
# Runs the scenarios in a folder against the Slurm commands on the path, and writes what each prints
# to RESULTS/NAME. Those named *.alone run one at a time, after the others.
#
# usage: run.sh SCENARIOS RESULTS
set -euo pipefail
scenarios=$(realpath "$1") results=$(realpath -m "$2") helpers=$(realpath "$(dirname "$0")/helpers.sh")
MAIN=$(sinfo -h -o %P | sed -n 's/\*$//p')
export MAIN

run_one() {
    mkdir -p "$results/$1.folder"
    (cd "$results/$1.folder" && timeout 240 bash -c "source '$helpers'; source '$scenarios/$1'") \
        >"$results/$1" 2>"$results/$1.errors" </dev/null || true
}

mkdir -p "$results"
for path in "$scenarios"/*; do
    [[ $path != *.alone ]] || continue
    while (($(jobs -rp | wc -l) >= 8)); do wait -n || true; done
    run_one "${path##*/}" &
done
wait
for path in "$scenarios"/*; do
    [[ $path != *.alone ]] || run_one "${path##*/}"
done
