#!/usr/bin/env bash
# run: seq 3 | $RUN
# race
cat /dev/stdin
