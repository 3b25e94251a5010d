#!/usr/bin/env bash
# exits: 42
echo failing >&2
exit 42
