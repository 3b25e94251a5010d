#!/usr/bin/env bash
(sleep 0.2; echo late | tee file) &
echo early
