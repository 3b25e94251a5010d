#!/usr/bin/env bash
ls /proc/self/fd
