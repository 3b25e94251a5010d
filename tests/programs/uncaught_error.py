#!/usr/bin/env python3
# exits: 1
import sys

sys.tracebacklimit = 0
print("before")
raise ValueError("on purpose")
