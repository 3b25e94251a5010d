#!/usr/bin/env bash
grep -E '^Sig(Blk|Pnd)' /proc/self/status
yes | head -n 1
echo "${PIPESTATUS[@]}"
