#!/usr/bin/env bash
# run: ulimit -f 4; $RUN
trap '' XFSZ
head -c 100000 /dev/zero >big 2>/dev/null || echo cut
