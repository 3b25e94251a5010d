"""`python -m rota` is the `rota` command, for when its folder is not on the PATH."""

import os
import signal
import sys

from rota._cluster import command_path

# Python ignores these, and a task inherits what its submitter ignores.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(command_path(), ["rota", *sys.argv[1:]])
