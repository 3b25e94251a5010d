#!/usr/bin/env python3
# run: ulimit -n 2048; ulimit -Ss 4096; nice -n 1 $RUN
import os
import resource

print(resource.getrlimit(resource.RLIMIT_NOFILE), resource.getrlimit(resource.RLIMIT_STACK)[0], os.nice(0))
files = [open(os.devnull) for _ in range(1500)]
print(len(files))
