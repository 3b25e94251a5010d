#!/usr/bin/env bash
id
echo "$HOME"
echo "${PWD##*/}"
