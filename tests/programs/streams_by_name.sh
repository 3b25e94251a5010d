#!/usr/bin/env bash
echo a >/dev/stderr
echo b | tee /dev/stdout
echo c >/dev/fd/1
echo d >/proc/self/fd/2
