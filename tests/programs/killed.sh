#!/usr/bin/env bash
# exits: 137
# race
printf "last words"
kill -KILL $$
