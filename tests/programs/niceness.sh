#!/usr/bin/env bash
# run: nice -n 3 $RUN
nice
