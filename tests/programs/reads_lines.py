#!/usr/bin/env python3
# run: seq 1000 | $RUN
import sys

with open("/dev/stdin") as lines, open("/dev/stderr", "w") as errors:
    print(sum(int(line) for line in lines), file=errors)
print(sys.stdout.isatty())
