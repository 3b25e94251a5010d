#!/usr/bin/env bash
# exits: 1
trap 'echo cleaned >trapped' EXIT
set -e
false
