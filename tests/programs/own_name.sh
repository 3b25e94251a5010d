#!/usr/bin/env bash
basename "$0"
tail -n 1 "${BASH_SOURCE[0]}"
[ -f "$(realpath "$0")" ] && echo a real file
