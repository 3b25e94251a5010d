#!/usr/bin/env bash
# race
exec > >(tee log) 2>&1
seq 100
echo warning >&2
