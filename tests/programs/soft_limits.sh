#!/usr/bin/env bash
# run: ulimit -Ss 16384; ulimit -Sn 2000; ulimit -St 500; $RUN
ulimit -Sa
