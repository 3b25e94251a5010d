#!/usr/bin/env bash
# run: umask 077; $RUN
umask
touch file
mkdir folder
