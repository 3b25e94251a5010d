#!/usr/bin/env bash
# run: mkdir scratch; TMPDIR=$PWD/scratch $RUN
file=$(mktemp)
stat -c %a "$file"
dirname "$file" | sed "s|.*/||"
rm "$file"
