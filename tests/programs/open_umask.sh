#!/usr/bin/env bash
# run: umask 002; $RUN
umask
touch file
mkdir folder
