#!/usr/bin/env python3
import atexit
import pathlib
import threading

atexit.register(print, "at exit")
threading.Timer(0.1, lambda: pathlib.Path("file").write_text("from a thread")).start()
