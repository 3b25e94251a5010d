#!/usr/bin/env bash
echo "depth $#"
[ $# -ge 2 ] || "$0" "$@" again
