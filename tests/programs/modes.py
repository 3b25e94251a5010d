#!/usr/bin/env python3
# run: umask 027; $RUN
import os
import pathlib

os.makedirs("a/b")
pathlib.Path("a/b/c").write_text("text")
os.mkfifo("queue")
