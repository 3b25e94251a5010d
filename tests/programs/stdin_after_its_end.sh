#!/usr/bin/env bash
# run: seq 3 | $RUN
read -r first
echo "$first"
cat >/dev/null
cat /dev/stdin
echo again
