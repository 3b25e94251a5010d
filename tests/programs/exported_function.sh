#!/usr/bin/env bash
# run: greet() { echo "hello $1"; }; export -f greet; $RUN
greet you
