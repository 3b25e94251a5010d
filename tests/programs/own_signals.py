#!/usr/bin/env python3
# exits: 143
import os
import signal

signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
signal.raise_signal(signal.SIGUSR1)
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(signal.SIGCHLD), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
