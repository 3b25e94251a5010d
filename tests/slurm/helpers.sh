# shellcheck shell=bash
# What every scenario may use. The scenarios hide whatever differs from run to run, such as ids.

# Runs a command until it succeeds.
await() {
    local give_up=$((SECONDS + ${PATIENCE-100}))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < give_up)) || { echo "GAVE UP: $*"; exit 1; }
        sleep 0.3
    done
}

# Submits a job, and sets `id`.
submit() { id=$(sbatch --parsable "$@"); }

has_ended() { [ -z "$(squeue -h -j "$1" -o %i)" ]; }
is_running() { [ "$(squeue -h -j "$1" -o %T | sort -u)" = RUNNING ]; }
has_reason() { [ "$(squeue -h -j "$1" -o %r)" = "$2" ]; }
# Until slurmdbd has a job's own record, it calls the job `allocation`.
is_accounted() { sacct -nP -j "$1" -o State,JobName | awk '/PENDING|RUNNING|allocation$/ { live = 1 } END { exit live || !NR }'; }

# Puts `ID` for the last job's id.
hide_id() { sed -E "s/(^|[^0-9a-zA-Z])$id([^0-9]|$)/\1ID\2/g"; }

# Runs a job to its end, and prints its output.
job() {
    submit -o out "$@"
    await has_ended "$id"
    cat out
}

# variables 'OPTIONS' NAME...: prints those of a job's variables, each named by what follows SLURM_.
variables() {
    local options
    read -ra options <<<"$1"
    shift
    job "${options[@]}" --wrap env >all
    for name; do grep "^SLURM_$name=" all || echo "no $name"; done
}

# accounted FIELDS [OPTION]...: prints what sacct says of the last job, once that has ended.
accounted() {
    await has_ended "$id"
    await is_accounted "$id"
    sacct -nP -j "$id" -o "$@" | hide_id
}

# Says whether a command is refused.
try() { if "$@" >/dev/null 2>&1; then echo taken; else echo refused; fi; }

# A job's command that runs until the scenario makes the file `go`.
export UNTIL_GO='until [ -e go ]; do sleep 0.2; done'
