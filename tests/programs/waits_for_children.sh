#!/usr/bin/env bash
for n in 1 2 3; do (echo "$n" >"part$n"; exit "$n") & done
wait $!
echo "last: $?"
wait
