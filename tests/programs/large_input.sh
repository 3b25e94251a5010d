#!/usr/bin/env bash
# run: seq 300000 | $RUN
cksum
