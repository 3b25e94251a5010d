#!/usr/bin/env python3
# run: echo | $RUN
import os

print([os.get_blocking(descriptor) for descriptor in range(3)], flush=True)
print(os.write(1, b"x" * 1_000_000))
