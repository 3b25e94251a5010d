#!/usr/bin/env bash
# run: ulimit -n 100; ulimit -v 8000000; $RUN
ulimit -Ha
ulimit -n 101 2>/dev/null || echo refused
