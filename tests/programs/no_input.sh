#!/usr/bin/env bash
read -r line || echo "nothing: $line"
[ -t 0 ] || [ -t 1 ] || echo no terminal
