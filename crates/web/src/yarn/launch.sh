#!/bin/sh
# Runs the command of a YARN application, which is $1, as a NodeManager would.

export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}"
export USER="${USER:-$(id -un)}"
export LOGNAME="${LOGNAME:-$USER}"
export HOME="${HOME:-$(getent passwd "$(id -u)" | cut -d: -f6)}"
if [ -z "$JAVA_HOME" ] && java=$(command -v java); then
    java=$(readlink -f "$java")
    export JAVA_HOME="${java%/bin/java}"
fi

# All that is written to the log folder ends up in the task's own output.
gather_logs() {
    rm -f "$LOG_DIRS/stdout" "$LOG_DIRS/stderr"
    find "$LOG_DIRS" -type f -size +0 -exec tail -v -n +1 {} + >&2
    rm -rf "$LOG_DIRS"
}
# An attempt that was killed has left its folder behind.
rm -rf "$LOG_DIRS"
mkdir -m 700 "$LOG_DIRS" || exit
trap gather_logs EXIT
trap 'exit 143' TERM
ln -s "/proc/$$/fd/1" "$LOG_DIRS/stdout"
ln -s "/proc/$$/fd/2" "$LOG_DIRS/stderr"

# $2 sets those of the application's variables that refer to others.
"$(command -v bash || echo /bin/sh)" -c "$2$1"
